package pod

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// storedRecord has format 1, as released. It must open in every later release, and is never edited.
const storedRecord = `{"format":1,"incarnation":"I","sequence":4,"outcome":"Done","clusterID":"c1","memberID":"a2",` +
	`"config":{"revision":"r","version":"3.6.17"},"dataDir":"/var/lib/etcd/i-2","served":true,"servedFrom":"2030-01-01T00:01:00Z"}`

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func servedMember(t *testing.T) *member {
	t.Helper()
	stored, err := parseRecord(storedRecord)
	if err != nil {
		t.Fatal(err)
	}
	return &member{
		record: stored, now: time.Date(2030, time.January, 1, 1, 0, 0, 0, time.UTC),
		pod: &corev1.Pod{}, pvc: decode[corev1.PersistentVolumeClaim](t, `{metadata: {resourceVersion: "1"}}`),
	}
}

func TestAStoredRecordKeepsItsPod(t *testing.T) {
	m := servedMember(t)
	m.pod.Annotations = map[string]string{"etcdplan.dev/runs": "r i-2"}
	if m.record.String() != storedRecord || !m.isCurrent() {
		t.Errorf("current=%t, and it is written back as %s", m.isCurrent(), m.record)
	}
	if _, err := parseRecord(`{"format": 2}`); err == nil {
		t.Error("a newer format was read")
	}
}

func TestOnlyAnEmptyStartIsALostVolume(t *testing.T) {
	const noDataNoPeers = "cannot fetch cluster info from peer urls"
	died := func(at, message string) string {
		return `lastState: {terminated: {exitCode: 1, startedAt: "2030-01-01T` + at + `Z", message: ` + message + `}}`
	}
	running := func(since string) string { return `state: {running: {startedAt: "2030-01-01T` + since + `Z"}}, ` }
	for name, tc := range map[string]struct {
		container string
		want      v1.DataState
	}{
		"emptied":                       {died("00:59:00", noDataNoPeers), v1.DataLost},
		"emptied, and starting again":   {running("00:59:59") + died("00:59:00", noDataNoPeers), v1.DataLost},
		"another cause":                 {died("00:59:00", "out of memory"), v1.DataPresent},
		"a first try at joining failed": {died("00:00:30", noDataNoPeers), v1.DataPresent},
		"the volume has come back":      {running("00:30:00") + died("00:20:00", noDataNoPeers), v1.DataPresent},
	} {
		m := servedMember(t)
		m.pod = decode[corev1.Pod](t, `{status: {containerStatuses: [{name: etcd, `+tc.container+`}]}}`)
		if got := m.identity().Data; got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func TestAVolumeIsAsLargeAsItHasBecome(t *testing.T) {
	const stuck = "the storage driver has not expanded the volume; see the PVC's Events"
	for name, tc := range map[string]struct{ planned, asked, askedAt, capacity, size, warning string }{
		"grown":           {"20Gi", "20Gi", "00:10:00", "20Gi", "20Gi", ""},
		"given more":      {"8Gi", "8Gi", "00:10:00", "100Gi", "8Gi", ""},
		"growing":         {"20Gi", "20Gi", "00:59:00", "8Gi", "8Gi", ""},
		"beyond a driver": {"800Ti", "800Ti", "00:10:00", "8Gi", "8Gi", stuck},
		"and reverted":    {"8Gi", "800Ti", "00:10:00", "8Gi", "8Gi", ""},
	} {
		m := servedMember(t)
		m.spec.Pod = &v1.PodSettings{Storage: v1.Storage{Size: tc.planned}}
		m.pvc = decode[corev1.PersistentVolumeClaim](t, `{metadata: {annotations: {`+expandedAt+`: "2030-01-01T`+tc.askedAt+`Z"}},
  spec: {resources: {requests: {storage: `+tc.asked+`}}}, status: {phase: Bound, capacity: {storage: `+tc.capacity+`}}}`)
		var got v1.PodStatus
		if m.describeVolume(&got); got.VolumeSize != tc.size || got.NotExpanded != tc.warning {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestACheckOnADeadNodeIsTriedAgain(t *testing.T) {
	pod := decode[corev1.Pod](t, `{spec: {nodeName: n1}, status: {phase: Running}}`)
	if after := func(age time.Duration) bool { return isWorthRetrying(pod, nil, time.Time{}.Add(age)) }; after(time.Minute) || !after(time.Hour) {
		t.Errorf("after a minute: %t; after an hour: %t", after(time.Minute), after(time.Hour))
	}
}
