package sim

import (
	"strconv"
	"strings"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// The one maintenance window is open between these hours of each day.
const windowOpens, windowCloses = 1, 4

func (w *world) insideWindow() bool {
	return len(w.object.Spec.Windows) == 0 || (windowOpens <= w.Now.Hour() && w.Now.Hour() < windowCloses)
}

// edit changes the spec by KEY=VALUE pairs. An empty value removes the field.
func (w *world) edit(assignments []string) {
	w.previous = w.object.Spec.DeepCopy()
	for _, assignment := range assignments {
		key, value, _ := strings.Cut(assignment, "=")
		if !w.setCertificates(key, value) {
			set(&w.object.Spec, key, value)
		}
	}
	w.storeSpec()
}

func (w *world) revert() {
	w.object.Spec, w.previous = *w.previous, new(w.object.Spec)
	w.storeSpec()
}

// storeSpec ends an edit. Like the API server, it raises the generation only if the spec has changed.
func (w *world) storeSpec() {
	if !same(&w.object.Spec, w.previous) {
		w.object.Generation++
	}
	w.readPlan()
}

func (w *world) request() {
	w.writesGivenUp = w.rewound
	metav1.SetMetaDataAnnotation(&w.object.ObjectMeta, meta.ReconcileRequestAnnotation, w.object.Annotations[meta.ReconcileRequestAnnotation]+"+")
	w.readPlan()
}

func (w *world) readPlan() {
	w.plan = plan.Parse(&w.object)
	w.noteOrder()
}

func set(spec *v1.EtcdLifecyclePlanSpec, key, value string) {
	switch key {
	case "members":
		spec.Scaling.Members = int32(must(strconv.Atoi(value)))
	case "strategy":
		spec.Scaling.Strategy = v1.Strategy(value)
	case "version":
		spec.Upgrade.Version = value
	case "allowDowngrade":
		spec.Upgrade.AllowDowngrade = value != ""
	case "soak":
		spec.Rollout.Soak = &metav1.Duration{Duration: must(time.ParseDuration(value))}
	case "onFailure":
		spec.Rollout.OnFailure = v1.FailurePolicy(value)
	case "defragmentation":
		spec.Defragmentation.Policy = v1.DefragmentationPolicy(value)
	case "drain":
		spec.Rollout.Drain = v1.DrainPolicy(value)
	case "policy":
		spec.Replacement.Policy = v1.ReplacementPolicy(value)
	case "replace":
		spec.Replacement.Members = strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
	case "suspend":
		spec.Suspend = value != ""
	case "endpoints":
		spec.StaticPods.APIServerEndpoints = v1.EndpointsPolicy(value)
	case "stopped":
		if spec.ManagementState = ""; value != "" {
			spec.ManagementState = v1.Stopped
		}
	case "window":
		if spec.Windows = nil; value != "" {
			spec.Windows = []v1.Window{{
				Schedule: "0 " + strconv.Itoa(windowOpens) + " * * *", Duration: metav1.Duration{Duration: (windowCloses - windowOpens) * time.Hour},
			}}
		}
	case "bucket":
		if spec.Snapshots.URL, spec.Snapshots.SecretRef = "", nil; value != "" {
			spec.Snapshots.URL, spec.Snapshots.SecretRef = "s3://backups/"+value, &v1.SecretReference{Name: "keys"}
		}
	case "schedule":
		spec.Snapshots.Schedule = schedules[value]
	case "template":
		if spec.Pods.Template = nil; value != "" {
			spec.Pods.Template = &runtime.RawExtension{Raw: []byte(`{"spec":{"priorityClassName":"` + value + `"}}`)}
		}
	default:
		setFlag(spec, key, value)
	}
}

func setFlag(spec *v1.EtcdLifecyclePlanSpec, name, value string) {
	if spec.Flags == nil {
		spec.Flags = map[string]apiextensionsv1.JSON{}
	}
	if delete(spec.Flags, name); value != "" {
		spec.Flags[name] = apiextensionsv1.JSON{Raw: []byte(strconv.Quote(value))}
	}
}

// must panics on an error, which can only be a mistake in a script.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
