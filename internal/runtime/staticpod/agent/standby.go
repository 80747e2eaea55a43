package agent

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"
)

const (
	standbyName      = ownPrefix + "standby"
	standbyContainer = "standby"
	standbyInterval  = 500 * time.Millisecond
)

// postStandby puts a copy of the agent on the node as a static pod. After a reboot with no
// API server, the kubelet starts no other kind.
func (a *agent) postStandby() error {
	own := a.link.ownPod.Load()
	if own == nil {
		return errors.New("the agent has not yet read its own pod")
	}
	agent := own.Spec.Containers[0]
	onHost := slices.DeleteFunc(slices.Clone(own.Spec.Volumes), func(v corev1.Volume) bool { return v.HostPath == nil })
	container := corev1.Container{
		Name: standbyContainer, Image: agent.Image, ImagePullPolicy: corev1.PullIfNotPresent, SecurityContext: agent.SecurityContext,
		Args: []string{
			"agent", "--standby", "--node=" + a.Node, "--address=" + a.Address, "--namespace=" + a.Namespace,
			"--manifests-dir=" + a.ManifestsDir, "--pki-dir=" + a.PKIDir, "--data-dir=" + a.DataDir,
			"--state-dir=" + a.StateDir, "--pod-logs-dir=" + a.PodLogsDir,
		},
		VolumeMounts: slices.DeleteFunc(slices.Clone(agent.VolumeMounts), func(mount corev1.VolumeMount) bool {
			return !slices.ContainsFunc(onHost, func(v corev1.Volume) bool { return v.Name == mount.Name })
		}),
	}
	return a.writeOwnPod(standbyName, corev1.PodSpec{
		Containers: []corev1.Container{container}, Volumes: onHost, SecurityContext: own.Spec.SecurityContext,
	})
}

// writeOwnPod uses the host's network, so that the pod needs no network plugin.
func (a *agent) writeOwnPod(name string, spec corev1.PodSpec) error {
	spec.HostNetwork, spec.TerminationGracePeriodSeconds = true, new(int64(2))
	spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	content, err := yaml.Marshal(corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: a.Namespace, Labels: map[string]string{"app.kubernetes.io/managed-by": "etcdplan"}},
		Spec:       spec,
	})
	if err != nil {
		return err
	}
	return writeAtomically(a.manifestPath(name+".yaml"), content, private)
}

func (a *agent) dismissStandby() {
	if err := removeDurably(a.manifestPath(standbyName + ".yaml")); err != nil {
		a.Log.Error(err, "could not remove the standby's manifest")
	}
}

// RunStandby carries a step on whenever no agent is there to, and takes no instruction.
func RunStandby(ctx context.Context, options Options) error {
	a := newAgent(options, nil)
	defer a.close()
	for {
		if err := a.standIn(ctx); err != nil {
			a.Log.Error(err, "could not stand in for the agent")
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(standbyInterval):
		}
	}
}

// standIn holds the lock for one tick only, so that an agent that starts gets it.
func (a *agent) standIn(ctx context.Context) error {
	unlock, err := a.lockState()
	if unlock == nil {
		a.progress = progress{}
		return err
	}
	defer unlock()
	// What a full disk kept out of the file still holds, unless an agent has written since.
	if stored, err := a.loadJournal(); err != nil {
		return err
	} else if a.journal == nil || !bytes.Equal(stored.saved, a.journal.saved) {
		a.journal = stored
	}
	if step := a.journal.Step; step != nil && a.api == nil {
		if a.api, err = newAPIServerClient(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: step.APIServerCA}}); err != nil {
			return err
		}
	}
	a.tick(ctx, nil)
	return nil
}
