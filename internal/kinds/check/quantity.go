package check

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// ParseQuantity is the library's, less the exponents of many digits that it works on for minutes.
func ParseQuantity(text string) (resource.Quantity, error) {
	const longestExponent = len("e-100")
	if at := strings.IndexAny(text, "eE"); at >= 0 && len(text)-at > longestExponent {
		return resource.Quantity{}, resource.ErrSuffix
	}
	return resource.ParseQuantity(text)
}
