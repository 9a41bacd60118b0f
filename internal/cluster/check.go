package cluster

import (
	"errors"

	"github.com/wherry-io/wherry/internal/apiserver"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/controllers"
)

// CheckSettings returns the mistakes in the files and names that the settings give, and starts nothing.
func CheckSettings(settings config.File) error {
	return errors.Join(apiserver.CheckSettings(settings.APIServer), controllers.CheckSettings(settings.Controllers, settings.Scheduler))
}
