package pod

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
	"github.com/etcdplan/etcdplan/test/must"
)

func memberToDefragment(t *testing.T) *member {
	m := servedMember(t)
	m.Runtime, m.slot = &Runtime{}, slot{clusterKey{Namespace: "store", Name: "store"}, 2}
	m.pod = decode[corev1.Pod](t, `{metadata: {uid: old, resourceVersion: "1", annotations: {etcdplan.dev/runs: r i-2}}, spec: {nodeName: n1}}`)
	m.spec = v1.EtcdMemberSpec{Pod: &v1.PodSettings{Serving: true}, Instruction: &v1.Instruction{
		Sequence: m.record.Sequence + 1, Task: v1.TaskRestart, Incarnation: m.record.Incarnation, ClusterID: m.record.ClusterID, MemberID: m.record.MemberID,
		FromRevision: "r", Config: m.record.Config, Timeout: &metav1.Duration{Duration: time.Minute}, Defragment: &v1.Defragment{Bytes: 200 << 20, BytesInUse: 100 << 20},
	}}
	return m
}

func TestAVolumeWithNoRoomStopsNothing(t *testing.T) {
	m, api := memberToDefragment(t), realAPI(t)
	m.Runtime = &Runtime{client: api, jobs: job.Runner{Client: api, Image: func(context.Context) (string, error) { return "controller", nil }}}
	must.Equal(t, must.Have(m.handleInstruction(t.Context()))(t), false)

	var jobs batchv1.JobList
	must.Check(t, api.List(t.Context(), &jobs))
	template := jobs.Items[0].Spec.Template
	if !slices.Contains(template.Spec.Containers[0].Args, "--bytes=104857600") || template.Spec.NodeName != "n1" {
		t.Errorf("the Job has the pod %+v", template.Spec)
	}
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name = "store", "room"
	must.Check(t, api.Create(t.Context(), pod))
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "snapshot", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Message: "no room"}}}}
	must.Check(t, api.Status().Update(t.Context(), pod))

	must.Equal(t, must.Have(m.handleInstruction(t.Context()))(t), true)
	must.Equal(t, []any{m.record.Outcome, m.record.Detail, m.record.Restart == nil, m.isCurrent()}, []any{v1.OutcomeRefused, "no room", true, true})
}

func TestEveryEndOfADefragmentationGivesTheClientsBack(t *testing.T) {
	for name, end := range map[string]struct {
		replaced bool
		failure  error
		outcome  v1.Outcome
		detail   string
	}{
		"the old pod never stops":  {outcome: v1.OutcomeRefused, detail: "never safe to stop"},
		"the new pod never serves": {replaced: true, outcome: v1.OutcomeDone, detail: "did not serve in time"},
		"etcd fails":               {replaced: true, failure: errors.New("no space left on device"), outcome: v1.OutcomeDone, detail: "keeps its old file: no space"},
	} {
		t.Run(name, func(t *testing.T) {
			m := memberToDefragment(t)
			in, atRest := m.spec.Instruction, must.Have(m.podTemplate(m.record.Config))(t)
			m.record.Outcome = v1.OutcomeDone
			m.record.Restart = &restart{Instruction: *in, From: *in.Config, Deadline: m.now.Add(time.Minute), Defragmentation: &defragmentation{OldPod: m.pod.UID}}
			m.record = must.Have(parseRecord(m.record.String()))(t)
			must.Equal(t, must.Have(m.podTemplate(m.record.Config))(t).Labels[servingLabel], "")
			if end.replaced {
				m.pod.UID = "new"
			}
			must.Equal(t, []bool{m.isCurrent(), m.isHidden()}, []bool{end.replaced, end.replaced})

			if end.failure != nil {
				call := &defragmentCall{sequence: in.Sequence, deadline: m.now.Add(time.Hour), result: make(chan error, 1)}
				m.defragmentCalls.Store(m.slot, call)
				m.now = m.now.Add(2 * time.Minute)
				must.Check(t, m.followPod(t.Context()))
				must.Equal(t, m.isHidden(), true)
				call.result <- end.failure
				must.Check(t, m.followPod(t.Context()))
			}
			m.now = m.now.Add(2 * time.Minute)
			must.Check(t, m.followPod(t.Context()))
			must.Equal(t, []any{m.record.Outcome, m.isCurrent(), m.isHidden()}, []any{end.outcome, true, false})
			must.Equal(t, must.Have(m.podTemplate(m.record.Config))(t), atRest)
			if !strings.Contains(m.record.Detail, end.detail) {
				t.Errorf("%q does not mention %q", m.record.Detail, end.detail)
			}
		})
	}
}

func TestHidingLeavesAServiceAsItWas(t *testing.T) {
	service := decode[corev1.Service](t, `{spec: {ports: [{name: client, port: 2379, targetPort: 2379, nodePort: 30001}, {name: peer, port: 2380, targetPort: 2380}]}}`)
	before := service.DeepCopy()
	hideMember(service, true)
	targets := map[int32]int32{}
	for _, port := range service.Spec.Ports {
		targets[port.Port] = port.TargetPort.IntVal
	}
	must.Equal(t, targets, map[int32]int32{2379: 2378, 2378: 2379, 2380: 2380})
	hideMember(service, false)
	must.Equal(t, service, before)
}
