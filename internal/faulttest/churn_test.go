//go:build linux && cgo

package faulttest

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/wherry-io/wherry/internal/datadir"
)

const (
	roundEvery   = 2500 * time.Millisecond
	fewestRounds = 8
	mostSamples  = 40
)

// churnOnce runs an application in a namespace of its own, changes it, and removes it. No name comes twice.
func (s *server) churnOnce(round int) {
	t, ctx, api, none := s.t, s.t.Context(), s.api, metav1.CreateOptions{}
	name := "app-" + strconv.Itoa(round)
	named := metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}}
	_, err := api.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: named}, none)
	check(t, err)
	_, err = api.CoreV1().Secrets(name).Create(ctx, &corev1.Secret{ObjectMeta: named, StringData: map[string]string{"KEY": name}}, none)
	check(t, err)
	_, err = api.CoreV1().Services(name).Create(ctx, &corev1.Service{
		ObjectMeta: named, Spec: corev1.ServiceSpec{Selector: named.Labels, Ports: []corev1.ServicePort{{Port: 80}}},
	}, none)
	check(t, err)
	web, once := podSpec("exec httpd -f"), podSpec("echo done")
	web.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}}
	once.RestartPolicy = corev1.RestartPolicyNever
	_, err = api.BatchV1().Jobs(name).Create(ctx, &batchv1.Job{ObjectMeta: named, Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: once}}}, none)
	check(t, err)
	deployments := api.AppsV1().Deployments(name)
	_, err = deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: named, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: named.Labels}, Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: named.Labels}, Spec: web},
	}}, none)
	check(t, err)
	rolledOut := func() bool {
		d, err := deployments.Get(ctx, name, metav1.GetOptions{})
		check(t, err)
		return d.Status.ObservedGeneration == d.Generation && d.Status.Replicas == 1 && d.Status.UpdatedReplicas == 1 && d.Status.AvailableReplicas == 1
	}
	s.await(name+" runs", rolledOut)
	_, err = deployments.Patch(ctx, name, types.MergePatchType, []byte(`{"spec":{"template":{"metadata":{"annotations":{"release":"2"}}}}}`), metav1.PatchOptions{})
	check(t, err)
	s.await(name+" is replaced", rolledOut)
	check(t, api.CoreV1().Namespaces().Delete(ctx, name, metav1.DeleteOptions{}))

	// These stay, and change their size.
	for i := range 10 {
		_, err := s.configMaps().Update(ctx, configMap(register(i), strings.Repeat(name, (round+i)%10*200)), metav1.UpdateOptions{})
		check(t, err)
	}
	s.await(name+" is gone", func() bool {
		_, err := api.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

type sample struct {
	holdings
	store int
}

// A short run can show only a gross leak: history and caches are still filling. `make faults` runs for twenty minutes.
func TestChurnLeavesMemoryAndTheStoreFlat(t *testing.T) {
	t.Parallel()
	s := newServer(t).upWithNode("")
	for i := range 10 {
		_, err := s.configMaps().Create(t.Context(), configMap(register(i), ""), metav1.CreateOptions{})
		check(t, err)
	}
	var samples []sample
	began, round := time.Now(), 0
	for ; round < fewestRounds || time.Since(began) < *churn; round++ {
		if *churn > 0 {
			time.Sleep(time.Until(began.Add(time.Duration(round) * roundEvery)))
		}
		s.churnOnce(round)
		if time.Since(began) >= *churn/mostSamples*time.Duration(len(samples)) {
			store, err := os.Stat(datadir.Dir(s.DataDir).Store())
			check(t, err)
			samples = append(samples, sample{s.holdings(), int(store.Size())})
		}
	}
	t.Logf("%d rounds of 3 pods in %s; the server used %d s of CPU", round, time.Since(began).Round(time.Second), s.metrics()("process_cpu_seconds_total"))
	for _, m := range []struct {
		name  string
		of    func(sample) int
		slack int
	}{
		{"live heap, KiB", func(s sample) int { return s.heap >> 10 }, 4 << 10},
		{"resident, KiB", func(s sample) int { return s.resident >> 10 }, 48 << 10},
		{"store, KiB", func(s sample) int { return s.store >> 10 }, 2 << 10},
		{"goroutines", func(s sample) int { return s.goroutines }, 25},
		{"open files", func(s sample) int { return s.files }, 10},
	} {
		var medians [4]int
		for quarter := range medians {
			var values []int
			for _, s := range samples[quarter*len(samples)/4 : (quarter+1)*len(samples)/4] {
				values = append(values, m.of(s))
			}
			slices.Sort(values)
			medians[quarter] = values[(len(values)-1)/2]
		}
		told := fmt.Sprintf("%s, the median of each quarter: %d", m.name, medians)
		if medians[3] > medians[1]+m.slack {
			t.Error(told)
		} else {
			t.Log(told)
		}
	}
}
