package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// maxPodsName leaves room for the suffixes in the names of StatefulSets and Jobs.
const maxPodsName = 40

// Validate returns every error for which the controller would reject the plan on a new cluster.
// The planner calls the same parts one by one, beside its own checks of the running cluster.
func (p Plan) Validate(now time.Time) field.ErrorList {
	if p.Released {
		// The controller applies none of these fields to a released cluster.
		return nil
	}
	errs := slices.Concat(p.JoinErrors(), p.WindowErrors(), p.TemplateErrors(), p.BackupErrors(), p.RestoreErrors(), p.OrderErrors(), p.CertificateErrors(now))
	if unsupported := p.VersionErrors(); len(unsupported) > 0 {
		// Which flags exist depends on the version.
		return slices.Concat(errs, unsupported, p.NameErrors())
	}
	return slices.Concat(errs, p.FlagErrors(), p.NameErrors())
}

// JoinErrors checks that the plan may migrate from the cluster in spec.bootstrap.join.
func (p Plan) JoinErrors() field.ErrorList {
	if !p.External || len(p.Join) == 0 {
		return nil
	}
	return Invalid("spec.bootstrap.join", "a migration adds and removes members, which External membership does not allow; remove this field, or set spec.staticPods.membership: Managed")
}

// WindowErrors checks spec.windows.
func (p Plan) WindowErrors() field.ErrorList { return p.windowErrors }

// TemplateErrors checks spec.pods.template.
func (p Plan) TemplateErrors() field.ErrorList { return p.templateErrors }

// BackupErrors checks spec.snapshots.
func (p Plan) BackupErrors() field.ErrorList { return p.backupErrors }

// RestoreErrors checks spec.bootstrap.snapshot.
func (p Plan) RestoreErrors() field.ErrorList { return p.restoreErrors }

// VersionErrors checks that spec.upgrade.version is supported.
func (p Plan) VersionErrors() field.ErrorList {
	if p.Version.Supported() {
		return nil
	}
	return Invalid("spec.upgrade.version", "%s is not supported; choose a version from %s", p.Version, version.Range)
}

// FlagErrors checks spec.flags against the plan's version of etcd.
func (p Plan) FlagErrors() field.ErrorList {
	_, untranslatable := etcdflags.Translate(p.Flags, p.Version.Minor)
	return slices.Concat(p.flagErrors, untranslatable)
}

// NameErrors checks that the objects of a cluster in pods can be named after the plan.
func (p Plan) NameErrors() field.ErrorList {
	switch {
	case p.Runtime != RuntimePods || p.Name == "":
		return nil
	case len(p.Name) > maxPodsName:
		return Invalid("metadata.name", "pods, Services and Jobs are named after the plan; shorten the name to %d characters", maxPodsName)
	case len(validation.IsDNS1035Label(p.Name)) > 0:
		return Invalid("metadata.name", "Services are named after the plan; begin the name with a letter, and leave out dots")
	default:
		return nil
	}
}

// Invalid returns one error about the field at path. The message gives the cause and the fix.
func Invalid(path, format string, args ...any) field.ErrorList {
	return field.ErrorList{field.Invalid(field.NewPath(path), field.OmitValueType{}, fmt.Sprintf(format, args...))}
}

// Describe returns errors as sentences for a condition's message. Each begins with its field.
func Describe(errs field.ErrorList) string {
	sentences := make([]string, len(errs))
	for i, err := range errs {
		sentences[i] = err.Field + ": " + err.Detail
	}
	return strings.Join(sentences, ". ")
}
