package pods

import (
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
)

// AddToScheme registers the subresources' types, and how their options are read from a query.
func AddToScheme(scheme *runtime.Scheme) error {
	options := []runtime.Object{
		&corev1.PodLogOptions{}, &corev1.PodExecOptions{}, &corev1.PodAttachOptions{}, &corev1.PodPortForwardOptions{},
		&corev1.PodProxyOptions{}, &corev1.ServiceProxyOptions{}, &corev1.NodeProxyOptions{},
	}
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, append(options, &corev1.Binding{})...)
	scheme.AddKnownTypes(policyv1.SchemeGroupVersion, &policyv1.Eviction{})
	return ReadFromQuery(scheme, options...)
}

// ReadFromQuery lets the scheme make these options of a request's parameters.
func ReadFromQuery(scheme *runtime.Scheme, options ...runtime.Object) error {
	var errs []error
	for _, empty := range options {
		errs = append(errs, scheme.AddConversionFunc((*url.Values)(nil), empty, func(query, into any, _ conversion.Scope) error {
			return readQuery(*query.(*url.Values), into.(runtime.Object))
		}))
	}
	return errors.Join(errs...)
}

// readQuery sets each field of options from the parameter that has its JSON name.
func readQuery(query url.Values, options runtime.Object) error {
	for declared, value := range reflect.ValueOf(options).Elem().Fields() {
		name, _, _ := strings.Cut(declared.Tag.Get("json"), ",")
		values := query[name]
		if declared.Anonymous || len(values) == 0 {
			continue
		}
		var err error
		switch target := value.Addr().Interface().(type) {
		case *string:
			*target = values[0]
		case **string:
			*target = &values[0]
		case *[]string:
			*target = values
		case *bool:
			err = runtime.Convert_Slice_string_To_bool(&values, target, nil)
		case **int64:
			err = runtime.Convert_Slice_string_To_Pointer_int64(&values, target, nil)
		case **metav1.Time:
			err = metav1.Convert_Slice_string_To_Pointer_v1_Time(&values, target, nil)
		case *[]int32:
			*target, err = readPorts(values)
		}
		if err != nil {
			return fmt.Errorf("the parameter %s: %w", name, err)
		}
	}
	return nil
}

func readPorts(values []string) ([]int32, error) {
	var ports []int32
	for text := range strings.SplitSeq(strings.Join(values, ","), ",") {
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return nil, err
		}
		ports = append(ports, int32(port))
	}
	return ports, nil
}
