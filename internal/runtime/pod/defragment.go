package pod

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// A defragmentation replaces the member's pod, which moves the clients off as any restart does. The new pod is hidden:
// it is not behind the client Service, and its own Service refuses connections at the client port. etcd then
// defragments itself, while it votes and follows the leader. The pod stays as it is afterwards.

// hiddenPort is where a hidden member's Service takes the runner's connections. Nothing in the pod listens there.
const hiddenPort = 2378

// defragmentation is the part of a restart's record that only a defragmentation has.
type defragmentation struct {
	// OldPod is the pod that the restart replaces.
	OldPod types.UID `json:"oldPod,omitempty"`
	// Ended is true once etcd has answered the call, so that the member only has to catch up.
	Ended bool `json:"ended,omitempty"`
}

// defragmentCall is a call to etcd that outlasts a reconcile.
type defragmentCall struct {
	sequence int64
	deadline time.Time
	result   chan error
}

// beginDefragmentation checks the volume for room, and then begins the restart.
func (m *member) beginDefragmentation(ctx context.Context, in *v1.Instruction) error {
	dir := path.Join(volumeDir, snapshotsDir)
	check, err := m.newJob(in, m.record.Config)
	if err != nil {
		return err
	}
	// As for a snapshot, the Job runs on the member's node, and does not mount what etcd has open.
	check.Args = []string{"room", "--dir=" + dir, fmt.Sprint("--bytes=", in.Defragment.BytesInUse)}
	check.Pod.NodeName, check.Pod.Volumes = m.pod.Spec.NodeName, []corev1.Volume{m.dataVolume()}
	check.Mounts = []corev1.VolumeMount{{Name: dataMount.Name, MountPath: dir, SubPath: snapshotsDir}}
	if check.Pod.NodeName == "" {
		return reject(errors.New("the member has no pod on a node"))
	}
	if _, err := m.follow(ctx, check); err != nil {
		return err
	}
	if err := m.beginRestart(ctx, in); err != nil {
		return err
	}
	m.record.Restart.Defragmentation = &defragmentation{OldPod: m.pod.UID}
	return nil
}

// defragmenting returns the defragmentation in progress, or nil.
func (m *member) defragmenting() *defragmentation {
	if m.record.Restart == nil {
		return nil
	}
	return m.record.Restart.Defragmentation
}

// isReplacedForDefragmentation reports whether the pod is the one that a defragmentation has yet to replace.
func (m *member) isReplacedForDefragmentation() bool {
	d := m.defragmenting()
	return d != nil && exists(m.pod) && m.pod.UID == d.OldPod
}

// isHidden reports whether clients are kept away from the member. The old pod keeps its clients until it is deleted.
func (m *member) isHidden() bool {
	return m.defragmenting() != nil && (!m.isReplacedForDefragmentation() || m.pod.DeletionTimestamp != nil)
}

// hideMember makes the client port of a member's own Service lead to a closed port, or undoes that. A client that
// knows the member's URL then turns to another member at once.
func hideMember(service *corev1.Service, hide bool) {
	if hidesMember(service) == hide {
		return
	}
	ports, target := slices.DeleteFunc(service.Spec.Ports, isHiddenPort), int32(clientPort)
	if hide {
		hidden := servicePort("hidden", hiddenPort)
		hidden.TargetPort = intstr.FromInt32(clientPort)
		ports, target = append(ports, hidden), hiddenPort
	}
	for i := range ports {
		if ports[i].Port == clientPort {
			ports[i].TargetPort = intstr.FromInt32(target)
		}
	}
	service.Spec.Ports = ports
}

func isHiddenPort(port corev1.ServicePort) bool { return port.Port == hiddenPort }

func hidesMember(service *corev1.Service) bool {
	return slices.ContainsFunc(service.Spec.Ports, isHiddenPort)
}

func (s slot) hiddenURL() string {
	return fmt.Sprintf("https://%s:%d", s.dnsName(s.name()), hiddenPort)
}

// followDefragmentation updates the record with a defragmentation's progress. However that ends, the member gets its
// clients back.
func (m *member) followDefragmentation(ctx context.Context) error {
	rec := &m.record
	d, in := rec.Restart.Defragmentation, rec.Restart.Instruction
	if call := m.defragmentCall(in.Sequence); call != nil {
		select {
		case err := <-call.result:
			// If this record is not saved, the next reconcile finds out from the file's size.
			m.defragmentCalls.Delete(m.slot)
			d.Ended, rec.Detail, rec.Restart.Deadline = true, runner.NotDefragmented(err), m.now.Add(in.Timeout.Duration)
		default:
			rec.Restart.Deadline = call.deadline
		}
		m.requeueWithin(busyInterval)
		return nil
	}
	if m.now.After(rec.Restart.Deadline) || m.spec.Pod.Stopped {
		if !m.isHidden() {
			rec.Outcome, rec.Detail = v1.OutcomeRefused, "it was never safe to stop the member before the timeout"
		} else if !d.Ended {
			rec.Detail = runner.NotDefragmented(errors.New("the new pod did not serve in time"))
		}
		rec.Restart = nil
		return nil
	}
	if !m.isCurrent() || m.etcdState().State.Running == nil {
		return nil
	}

	members, err := m.connectToEtcd(ctx)
	if err != nil {
		return err
	}
	defer members.Close()
	m.requeueWithin(busyInterval)
	if !members.HasQuorum(ctx, m.hiddenURL()) {
		return nil
	}
	// The first probe may have read the size before the member had caught up.
	status := members.Probe(ctx, m.hiddenURL())
	switch shrunk := runner.HasShrunk(in.Defragment, status.DBSize); {
	case !status.HasQuorum:
	case !d.Ended && !shrunk:
		rec.Restart.Deadline = m.callDefragment(ctx, members, &in)
	case kube.IsReady(m.pod):
		if rec.Restart, rec.DataVersion = nil, ""; shrunk {
			rec.Detail = ""
		}
	}
	return nil
}

// callDefragment begins the call in the background, and returns its deadline.
func (m *member) callDefragment(ctx context.Context, members *etcd.Client, in *v1.Instruction) time.Time {
	allowance, url := in.Defragment.Allowance(), m.hiddenURL()
	call := &defragmentCall{sequence: in.Sequence, deadline: m.now.Add(allowance), result: make(chan error, 1)}
	m.defragmentCalls.Store(m.slot, call)
	go func() {
		ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), call.deadline)
		defer cancel()
		err := members.Defragment(ctx, url)
		if err != nil && ctx.Err() != nil {
			err = fmt.Errorf("it took over %s; check the volume", allowance)
		}
		call.result <- err
	}()
	return call.deadline
}

// defragmentCall returns this process's call for an instruction, or nil.
func (m *member) defragmentCall(sequence int64) *defragmentCall {
	stored, _ := m.defragmentCalls.Load(m.slot)
	if call, _ := stored.(*defragmentCall); call != nil && call.sequence == sequence {
		return call
	}
	return nil
}
