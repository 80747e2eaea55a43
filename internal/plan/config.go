package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// Config returns the configuration that the plan declares for a member that runs version v.
func (p Plan) Config(v version.Version) v1.MemberConfig {
	flags, _ := etcdflags.Translate(p.Flags, v.Minor) // only the target version must know every flag
	image := cmp.Or(p.images[v], strings.ReplaceAll(p.image, "{version}", v.String()))
	return Rehash(v1.MemberConfig{Version: v.String(), Image: image, Flags: flags, Template: p.Template, TrustedCAs: p.TrustedCAs})
}

// Path returns the versions that lead from a running version to the plan's version, in order.
func (p Plan) Path(from version.Version) []version.Version {
	return version.Path(from, p.Version, slices.Collect(maps.Keys(p.images)))
}

// ReleaseOf returns the release of a minor version that the plan names, or would pass through.
func (p Plan) ReleaseOf(minor int) version.Version {
	if minor == p.Version.Minor {
		return p.Version
	}
	return version.Waypoint(minor, slices.Collect(maps.Keys(p.images)))
}

// NewConfig returns a configuration with its hash, which the API calls its revision. Running
// members carry that hash, so a change to how it is computed would restart every etcd when the
// controller is upgraded.
func NewConfig(etcdVersion, image string, flags map[string]string) v1.MemberConfig {
	config := v1.MemberConfig{Version: etcdVersion, Image: image}
	if len(flags) > 0 {
		config.Flags = flags
	}
	config.Revision = Digest(append([]string{etcdVersion, image}, etcdflags.Args(flags)...))
	return config
}

// Rehash returns a configuration with the hash of its fields.
func Rehash(fields v1.MemberConfig) v1.MemberConfig {
	config := NewConfig(fields.Version, fields.Image, fields.Flags)
	if config.Template = fields.Template; config.Template != "" {
		config.Revision = Digest([]string{config.Revision, config.Template})
	}
	if config.TrustedCAs = fields.TrustedCAs; config.TrustedCAs != "" {
		config.Revision = Digest([]string{config.Revision, "trustedCAs", config.TrustedCAs})
	}
	return config
}

// WithTemplate returns a configuration with another pod template.
func WithTemplate(config v1.MemberConfig, template string) v1.MemberConfig {
	config.Template = template
	return Rehash(config)
}

// WithFlags returns a configuration with other flags.
func WithFlags(config v1.MemberConfig, flags map[string]string) v1.MemberConfig {
	config.Flags = flags
	return Rehash(config)
}

// LegacyConfig returns the configuration that stands for another tool's manifest on this version.
func LegacyConfig(etcdVersion string) v1.MemberConfig {
	return v1.MemberConfig{Version: etcdVersion, Legacy: true, Revision: Digest(map[string]string{"legacy": etcdVersion})}
}

// Digest returns a short hash of a value's JSON. Digests are stored, so the result must never change.
func Digest(value any) string {
	encoded, _ := json.Marshal(value) // API types and strings always encode
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:6])
}
