package controllers

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/place"
	"github.com/wherry-io/wherry/internal/pki"
)

// CheckSettings returns the mistakes that would stop Run on a server with a node.
func CheckSettings(chosen config.Controllers, settings config.Scheduler) error {
	_, badScheduler := newScheduler(settings)
	authority, err := pki.NewAuthority()
	if err != nil {
		return err
	}
	standIn := Config{Authority: authority}
	standIn.System.API = netip.MustParseAddrPort("127.0.0.1:6443")
	if _, err = choose(everyPlanner(standIn, authority, place.NewScheduler().Planner()), chosen); err != nil {
		key := "controllers.disable"
		if len(chosen.Only) > 0 {
			key = "controllers.only"
		}
		err = fmt.Errorf("%s: %w", key, err)
	}
	return errors.Join(badScheduler, err)
}
