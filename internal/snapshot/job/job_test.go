package job

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestEveryJobComesToAnEnd(t *testing.T) {
	const (
		running  = `{status: {phase: Running, containerStatuses: [{state: {running: {}}}]}}`
		noImage  = `{spec: {nodeName: n1}, status: {phase: Pending, containerStatuses: [{image: ours, state: {waiting: {reason: ImagePullBackOff}}}]}}`
		deadline = `{status: {conditions: [{type: FailureTarget, status: "True", message: past its deadline}]}}`
	)
	ended := func(state string) string {
		return `{status: {containerStatuses: [{state: {terminated: ` + state + `}}]}}`
	}
	for name, tc := range map[string]struct {
		job, pod string
		age      time.Duration
		want     Progress
	}{
		"running":       {`{}`, running, time.Hour, Progress{}},
		"done":          {`{}`, ended(`{exitCode: 0, message: "s3://b/a.db"}`), 0, Progress{Location: "s3://b/a.db"}},
		"refused":       {`{}`, ended(`{exitCode: 1, message: "wrong\e keys"}`), 0, Progress{Failure: "wrong  keys"}},
		"out of memory": {`{}`, ended(`{exitCode: 137, reason: OOMKilled}`), 0, Progress{Failure: "its Job ended with exit code 137 (OOMKilled)"}},
		"no image yet":  {`{}`, noImage, time.Minute, Progress{Waiting: "the image ours cannot be pulled"}},
		"no node yet": {`{}`, `{status: {phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: no nodes}]}}`, time.Minute,
			Progress{Waiting: "no node can take its pod: no nodes", Unschedulable: true}},
		"no image for good": {`{}`, noImage, time.Hour, Progress{Failure: "the image ours cannot be pulled"}},
		"no pod":            {`{}`, ``, time.Hour, Progress{Failure: "its Job could not create a pod; see the namespace's Events, quotas and policies"}},
		"past its deadline": {deadline, running, 0, Progress{Failure: "its Job ended with no result: past its deadline"}},
		"on a dead node": {`{}`, `{metadata: {deletionTimestamp: "2030-01-01T00:00:00Z"}, status: {phase: Running}}`, 0,
			Progress{Failure: "its pod was evicted or deleted", Interrupted: true}},
		"drained": {deadline, ``, 0, Progress{Failure: "its Job ended with no result: past its deadline", Interrupted: true}},
		"rejected by the kubelet": {`{}`, `{status: {phase: Failed, message: "Pod was rejected: too little memory"}}`, 0,
			Progress{Failure: "Pod was rejected: too little memory"}},
		"a failed init container": {`{}`, `{status: {initContainerStatuses: [{state: {terminated: {exitCode: 1, message: no room}}}]}}`, 0,
			Progress{Failure: "no room"}},
	} {
		var job batchv1.Job
		var pods []corev1.Pod
		if yaml.UnmarshalStrict([]byte(tc.job), &job) != nil || yaml.UnmarshalStrict([]byte("["+tc.pod+"]"), &pods) != nil {
			t.Fatalf("%s cannot be read", name)
		}
		if got := progressOf(&job, pods, time.Time{}.Add(tc.age)); got != tc.want {
			t.Errorf("%s: got %+v, want %+v", name, got, tc.want)
		}
	}
}
