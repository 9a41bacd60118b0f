//go:build linux

package agent

import (
	"context"
	"fmt"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/decide/pressure"
	"github.com/wherry-io/wherry/internal/kinds/core"
)

// pinsLoadedImages is the runtime that tells which images cannot be pulled again. Others' images are left alone.
const pinsLoadedImages = "wherry"

// trimImages keeps the disk below the threshold that the settings have for images, if they have one.
func (a *agent) trimImages(ctx context.Context) {
	settings := a.terms.Load().settings
	if high := settings.ImageGCHighThresholdPercent; high > 0 && a.percentFull() >= high {
		a.collectImages(ctx, settings.ImageGCLowThresholdPercent)
	}
}

func (a *agent) percentFull() int {
	disk := readLevels(a.Files.Disk)[pressure.Disk]
	return int(100 * (disk.Capacity - disk.Available) / max(disk.Capacity, 1))
}

// collectImages removes the images that came from a registry and that no pod here needs, until the disk
// is less than some percent full. It reports whether there were any.
func (a *agent) collectImages(ctx context.Context, percent int) (removed bool) {
	if a.host().Runtime != pinsLoadedImages {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	log := klog.FromContext(ctx)
	spare, err := a.spareImages(ctx)
	if err != nil {
		log.Error(err, "Images could not be collected")
	}
	for _, image := range spare {
		if a.percentFull() < percent {
			break
		}
		if _, err := a.images.RemoveImage(ctx, &cri.RemoveImageRequest{Image: &cri.ImageSpec{Image: image.Id}}); err != nil {
			log.Error(err, "An image could not be removed", "image", image.Id)
			continue
		}
		removed = true
		log.Info("Removed an unused image, since the disk is nearly full", "image", image.Id, "tags", image.RepoTags)
	}
	return removed
}

func (a *agent) spareImages(ctx context.Context) (spare []*cri.Image, _ error) {
	// Listed first, so that an image pulled for a pod that comes meanwhile is not among them.
	images, err := a.images.ListImages(ctx, &cri.ListImagesRequest{})
	if err != nil {
		return nil, fmt.Errorf("list images: %w", err)
	}
	containers, err := a.runtime.ListContainers(ctx, &cri.ListContainersRequest{})
	if err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	needed, named := map[string]bool{}, map[string]bool{}
	for _, c := range containers.Containers {
		needed[c.ImageId] = true
	}
	pods, _ := core.Pod.List(a.Source, "")
	for _, pod := range pods {
		if podlife.Finished(pod.Status.Phase) {
			continue
		}
		for c := range podlife.Containers(pod) {
			named[c.Image] = true
		}
		for _, volume := range pod.Spec.Volumes {
			if volume.Image != nil {
				named[volume.Image.Reference] = true
			}
		}
	}
	for name := range named {
		found, _ := a.images.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}}) // a bad name names no image
		needed[found.GetImage().GetId()] = true
	}
	for _, image := range images.Images {
		if !image.Pinned && !needed[image.Id] {
			spare = append(spare, image)
		}
	}
	return spare, nil
}
