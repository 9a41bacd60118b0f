package cli

import (
	"fmt"

	"github.com/wherry-io/wherry/internal/datadir"
)

// occupant is the word for what runs from a data folder.
func occupant(settings datadir.Settings) string {
	if settings.Joined {
		return "node"
	}
	return "cluster"
}

// startCommand words the command that starts it.
func startCommand(dir datadir.Dir, settings datadir.Settings) string {
	if settings.Joined {
		return suggest(dir, "join --detach")
	}
	return suggest(dir, "up --detach")
}

func errNotRunning(dir datadir.Dir) error {
	settings, _ := dir.Read() // the caller has reported a folder that cannot be read
	return fmt.Errorf("the %s in %s is not running; start it with: %s", occupant(settings), dir, startCommand(dir, settings))
}
