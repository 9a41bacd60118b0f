package ignite

import (
	"encoding/base64"
	"fmt"
	"math"
	"strings"
)

// Platform is a place that hands user data to a new machine.
type Platform struct {
	Name string
	// ConfigDrive means that Ignition looks there for a disk labelled config-2.
	ConfigDrive bool

	limit int
	// encoded means that the limit is on the base64 form.
	encoded bool
}

func platforms() []Platform {
	return []Platform{
		{Name: "aws", limit: 16384},
		{Name: "azure", limit: 65535},
		{Name: "gcp", limit: 262144},
		{Name: "hetzner", limit: 32768},
		// Nutanix says 32 KB, and not of what. This much fits even as base64.
		{Name: "nutanix", limit: 24000, ConfigDrive: true},
		{Name: "openstack", limit: 65535, encoded: true, ConfigDrive: true},
		{Name: "vmware", limit: 65536, encoded: true},
		{Name: "none", limit: math.MaxInt, ConfigDrive: true},
	}
}

func PlatformNames() (names []string) {
	for _, p := range platforms() {
		names = append(names, p.Name)
	}
	return names
}

func FindPlatform(name string) (Platform, error) {
	for _, p := range platforms() {
		if strings.EqualFold(p.Name, name) {
			return p, nil
		}
	}
	return Platform{}, fmt.Errorf("there is no platform %q: choose from %s", name, strings.Join(PlatformNames(), ", "))
}

func (p Platform) count(userData []byte) int {
	if p.encoded {
		return base64.StdEncoding.EncodedLen(len(userData))
	}
	return len(userData)
}

// Measure says how user data compares with the limit.
func (p Platform) Measure(userData []byte) string {
	size := fmt.Sprintf("%d bytes", p.count(userData))
	if p.encoded {
		size += " as base64"
	}
	if p.limit == math.MaxInt {
		return size
	}
	return fmt.Sprintf("%s, and %s allows %d", size, p.Name, p.limit)
}

// Check refuses user data that is over the limit.
func (p Platform) Check(userData []byte) error {
	if p.count(userData) > p.limit {
		return fmt.Errorf("it takes %s", p.Measure(userData))
	}
	return nil
}
