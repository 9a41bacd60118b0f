//go:build linux

package node

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"runtime"

	imagev1 "github.com/openshift/api/image/v1"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/image"
	"github.com/wherry-io/wherry/internal/image/describe"
	"github.com/wherry-io/wherry/internal/imageregistry"
	"github.com/wherry-io/wherry/internal/source/live"
)

// followImageRegistry lets this node pull from the cluster's registry, and run it if it is chosen.
func (n *Node) followImageRegistry(ctx context.Context, api *client.Client, services *live.Source) (stop func()) {
	if n.images != nil {
		n.images.Reach(streams.RegistryHost, imageregistry.Host(services))
	}
	return imageregistry.Follow(ctx, services, imageregistry.Config{
		Client: api, NodeName: n.config.Name, Dir: n.config.stateDir("registry"),
		Spare: diskFloor(n.config.liveSettings()), Registries: n.config.Registries,
	})
}

// Registries is node.registries as it is now.
func (c Config) Registries() map[string]config.Registry {
	return c.liveSettings().Get().Node.Registries
}

// LoadedImage describes the image that was loaded from an archive under a name, or returns nil.
func (c Config) LoadedImage(name string) (*imagev1.Image, error) {
	if _, err := os.Stat(c.imageDir()); c.Containerd != "" || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	store, err := image.Open(c.imageDir())
	if err != nil {
		return nil, err
	}
	found, err := store.Find(name)
	if errors.Is(err, image.ErrNotFound) || found.Pulled {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return describe.Loaded(name, found.ID, runtime.GOARCH, found.Size, found.Config)
}
