package preview

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fluxcd/pkg/apis/meta"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/plan/podtemplate"
	"github.com/etcdplan/etcdplan/internal/redact"
)

// FieldChange is a field whose value differs after defaulting. An empty value is an unset field.
// Secrets are hidden, so the two values may read alike.
type FieldChange struct {
	// Field is a path below spec, such as upgrade.version.
	Field string `json:"field"`
	Old   string `json:"old"`
	New   string `json:"new"`
}

// fields holds what the controller reads of a plan, with one spelling for each value.
type fields map[string]string

func fieldsOf(plan *v1.EtcdLifecyclePlan) fields {
	f, spec := fields{}, plan.Spec
	flags, _ := etcdflags.Parse(spec.Flags) // a valid plan has no problems
	for name, value := range flags {
		f["flags."+name] = quoted(value)
	}
	for etcdVersion, image := range spec.Upgrade.Images {
		f["upgrade.images."+strings.TrimPrefix(etcdVersion, "v")] = string(image)
	}
	if ids := plan.Annotations[v1.ReplaceAnnotation]; ids != "" {
		f["metadata.annotations."+v1.ReplaceAnnotation] = quoted(ids)
	}
	if at := plan.Annotations[meta.ReconcileRequestAnnotation]; at != "" {
		f[requestedAt] = quoted(at)
	}
	if spec.Pods != nil && spec.Pods.Template != nil {
		spec.Pods = spec.Pods.DeepCopy()
		if spec.Pods.Template.Raw = []byte(podtemplate.Canonical(spec.Pods.Template.Raw)); len(spec.Pods.Template.Raw) == 0 {
			spec.Pods.Template = nil
		}
	}
	spec.Flags, spec.Upgrade.Images, spec.Upgrade.Version = nil, nil, strings.TrimPrefix(spec.Upgrade.Version, "v")
	spec.Snapshots = withBackupDefaults(plan)

	var tree any
	encoded, _ := json.Marshal(spec) // API types always encode
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	_ = decoder.Decode(&tree) // and so decode
	f.add("", tree)
	// JSON omits these fields while they are false.
	f["suspend"], f["upgrade.allowDowngrade"] = strconv.FormatBool(spec.Suspend), strconv.FormatBool(spec.Upgrade.AllowDowngrade)
	return f
}

var (
	// durationField matches the fields that the controller reads as durations. Any other is text.
	durationField = regexp.MustCompile(`^(scaling\.joinTimeout|rollout\.(memberTimeout|soak)|replacement\.unhealthyFor|snapshots\.(changeInterval|retention)|windows\[\d+]\.duration)$`)
	// roundDuration matches a duration as Go spells it, with the zeros that nobody types.
	roundDuration = regexp.MustCompile(`^(\d+h)0m0s$|^((?:\d+h)?\d+m)0s$`)
)

func (f fields) add(path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		if len(value) == 0 {
			f[path] = "{}"
		}
		for key, inner := range value {
			f.add(strings.TrimPrefix(path+"."+key, "."), inner)
		}
	case []any:
		var items []string
		for i, item := range value {
			if text, isText := item.(string); isText {
				items = append(items, quoted(text))
			} else {
				f.add(fmt.Sprintf("%s[%d]", path, i), item)
			}
		}
		if len(items) > 0 || len(value) == 0 {
			f[path] = "[" + strings.Join(items, ", ") + "]"
		}
	case string:
		if durationField.MatchString(path) {
			value = roundDuration.ReplaceAllString(value, "$1$2")
		}
		f[path] = quoted(value)
		if strings.HasPrefix(path, template) && json.Valid([]byte(value)) {
			f[path] = strconv.Quote(value) // the members restart when 1 becomes "1"
		}
	case nil:
		f[path] = "null"
	default:
		f[path] = fmt.Sprint(value)
	}
}

const (
	nodeSelector = "staticPods.nodeSelector."
	template     = "pods.template"
	repository   = "repository"
	requestedAt  = "metadata.annotations." + meta.ReconcileRequestAnnotation
)

func quoted(value string) string {
	if text := strconv.Quote(value); value == "" || strings.Contains(value, " ") || len(text) != len(value)+2 {
		return text
	}
	return value
}

// String returns the same text for equal fields, because fmt sorts a map.
func (f fields) String() string { return fmt.Sprintf("%q", map[string]string(f)) }

// ownName matches a field whose name the plan's author chose.
var ownName = regexp.MustCompile(`^(?:flags|pods\.template\.metadata\.\w+)\.(.*)`)

// shown returns a field's value with its secrets hidden.
func (f fields) shown(field string) string {
	secret := strings.Contains(field, "].env") && !strings.HasSuffix(field, "].name") &&
		redact.IsSecretVariable(f[strings.TrimSuffix(field, ".value")+".name"])
	if name := ownName.FindStringSubmatch(field); name != nil {
		secret = redact.IsSecret(name[1])
	}
	if secret && f[field] != "" {
		return redact.Mask
	}
	if text, err := strconv.Unquote(f[field]); err == nil && f[field][0] == '"' {
		return quoted(redact.Value(text))
	}
	return redact.Value(f[field])
}

func changedFields(before, after *v1.EtcdLifecyclePlan) []FieldChange {
	old, next := fieldsOf(before), fieldsOf(after)
	all := maps.Clone(old)
	maps.Copy(all, next)
	changes := []FieldChange{}
	for _, field := range slices.Sorted(maps.Keys(all)) {
		if old[field] == next[field] {
			continue
		}
		c := FieldChange{Field: field, Old: old.shown(field), New: next.shown(field)}
		if strings.Trim(old[field], `"`) == c.Old && strings.Trim(next[field], `"`) == c.Old {
			c.Old, c.New = old[field], next[field] // they differ only in their quotes, and hide nothing
		}
		changes = append(changes, c)
	}
	if len(changes) == 0 && configHashOf(before) != configHashOf(after) {
		// The fields can look equal although the template changed, because a key with a dot has the same path as two nested keys.
		changes = append(changes, FieldChange{Field: template, Old: "{...}", New: "{...}"})
	}
	return changes
}

func configHashOf(object *v1.EtcdLifecyclePlan) string {
	plan := plan.Parse(object)
	return plan.Config(plan.Version).Revision
}
