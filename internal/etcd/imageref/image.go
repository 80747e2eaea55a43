// Package imageref parses the references of etcd's container images.
package imageref

import (
	"regexp"
	"strings"

	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// Image is a parsed reference to a container image.
type Image struct{ Repository, Tag, Digest string }

// KubeadmImage is the repository that kubeadm takes etcd from, and the default for every member.
// KubeadmImage.At gives the image of a version.
var KubeadmImage = Image{Repository: "registry.k8s.io/etcd"}

// Parse splits a reference into its parts. It does not validate the reference.
func Parse(reference string) Image {
	var image Image
	image.Repository, image.Digest, _ = strings.Cut(reference, "@")
	if colon := strings.LastIndex(image.Repository, ":"); colon > strings.LastIndex(image.Repository, "/") {
		image.Repository, image.Tag = image.Repository[:colon], image.Repository[colon+1:]
	}
	return image
}

func (i Image) String() string {
	return strings.TrimSuffix(strings.TrimSuffix(i.Repository+":"+i.Tag, ":")+"@"+i.Digest, "@")
}

var (
	etcdTag = regexp.MustCompile(`^(v?)(3\.\d+\.\d+)(.*)$`)
	// rebuild matches the suffix that numbers the builds of one version's image. The number restarts with
	// each version.
	rebuild = regexp.MustCompile(`^-\d+$`)
)

// Version returns the version of etcd that the tag names, or the zero Version.
func (i Image) Version() version.Version {
	if parts := etcdTag.FindStringSubmatch(i.Tag); parts != nil {
		return version.Of(parts[2])
	}
	return version.Version{}
}

// At returns the image of another version in the same repository, with a tag in the same style.
func (i Image) At(etcdVersion string) Image {
	tag := etcdVersion + "-0"
	if parts := etcdTag.FindStringSubmatch(i.Tag); parts != nil {
		tag = parts[1] + etcdVersion + rebuild.ReplaceAllString(parts[3], "-0")
	}
	return Image{Repository: i.Repository, Tag: tag}
}

// Tagged adds a version tag to an image that has only a digest, because kubeadm cannot upgrade from a bare
// digest. The digest still decides which image runs.
func (i Image) Tagged(etcdVersion string) Image {
	if i.Tag == "" && i.Digest != "" {
		i.Tag = i.At(etcdVersion).Tag
	}
	return i
}
