package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/podio"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
	"github.com/etcdplan/etcdplan/internal/usage"
)

const (
	// imageCommand is the path of the command in the controller's image.
	imageCommand = "/etcdplan-controller"
	// podClientPort is where a member in a pod serves clients.
	podClientPort = "2379"
	progressEvery = 5 * time.Second
)

// liveUsage measures a running cluster.
type liveUsage struct {
	*cluster
	cmd   *cobra.Command
	depth int
	// node has this machine's directories, in case it is a control-plane node.
	node agent.Options
}

// memberReader measures one member, in the way that fits the plan's runtime.
type memberReader func(context.Context, v1.MemberStatus) (usage.Report, error)

func (l *liveUsage) givenAny(flags ...string) bool { return slices.ContainsFunc(flags, l.given) }

// isChosen reports whether the command line names a cluster or a plan.
func (l *liveUsage) isChosen() bool {
	return l.givenAny("kubeconfig", "context", "cluster", "server", "plan", "namespace")
}

// measure measures the plan's cluster. If a control-plane node finds no plan, it measures the node's own member.
func (l *liveUsage) measure(ctx context.Context) (measured, error) {
	var plan *v1.EtcdLifecyclePlan
	api, err := l.plans(l.cmd)
	if err == nil {
		plan, err = l.findPlan(ctx, api)
	}
	if err == nil {
		return l.measurePlan(ctx, api, plan)
	}
	if _, noManifest := os.Stat(l.node.EtcdManifest()); l.isChosen() || ctx.Err() != nil || errors.Is(noManifest, fs.ErrNotExist) {
		return measured{}, err
	}
	say(l.cmd.ErrOrStderr(), "Reading this node's member, because no plan could be chosen (%v)...", err)
	return l.measureNode(ctx)
}

func (l *liveUsage) measureNode(ctx context.Context) (measured, error) {
	report, err := agent.Usage(ctx, l.node, l.request(""))
	switch {
	case errors.Is(err, fs.ErrPermission):
		err = fmt.Errorf("%w; run the command as root", err)
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("%w; run the command on a control-plane node, or give --manifests-dir and --pki-dir", err)
	}
	return measured{Source: "the member on this node", Report: report}, err
}

// measurePlan tries the plan's members in turn. The status may be stale, so it only decides their order.
func (l *liveUsage) measurePlan(ctx context.Context, api client.Reader, plan *v1.EtcdLifecyclePlan) (measured, error) {
	key := client.ObjectKeyFromObject(plan)
	members := readingOrder(plan.Status.Members)
	if len(members) == 0 {
		return measured{}, fmt.Errorf("%s reports no members; see '%s', or give a backup as the SOURCE", key, l.statusCommand(plan))
	}
	read, otherWay, err := l.readerFor(ctx, api, plan)
	if err != nil {
		return measured{}, fmt.Errorf("%w; %s", err, otherWay)
	}
	var failures []string
	for _, member := range members {
		say(l.cmd.ErrOrStderr(), "Reading the keys of %s...", member.Name)
		report, err := read(ctx, member)
		if err == nil {
			if report.Quota == 0 {
				report.Quota = configuredQuota(ctx, api, plan, member)
			}
			return measured{Source: fmt.Sprintf("the member %s of %s", member.Name, key), Report: report, inPods: plan.Spec.StaticPods == nil}, nil
		} else if ctx.Err() != nil {
			return measured{}, context.Cause(ctx)
		}
		failures = append(failures, fmt.Sprintf("%s: %v", member.Name, err))
	}
	return measured{}, fmt.Errorf("no member could be read (%s); %s", strings.Join(failures, "; "), otherWay)
}

// readingOrder returns the voting members: first the healthy followers, and last the unhealthy members.
func readingOrder(members []v1.MemberStatus) []v1.MemberStatus {
	rank := func(member v1.MemberStatus) int {
		switch {
		case !member.Healthy:
			return 2
		case member.Leader:
			return 1
		default:
			return 0
		}
	}
	voters := slices.DeleteFunc(slices.Clone(members), func(member v1.MemberStatus) bool { return member.Learner })
	slices.SortStableFunc(voters, func(a, b v1.MemberStatus) int { return cmp.Compare(rank(a), rank(b)) })
	return voters
}

// configuredQuota returns the quota in a member's configuration, or 0 if that cannot be read. The plan's own quota
// may not have been rolled out.
func configuredQuota(ctx context.Context, api client.Reader, plan *v1.EtcdLifecyclePlan, member v1.MemberStatus) int64 {
	var host v1.EtcdMember
	if api.Get(ctx, client.ObjectKey{Namespace: plan.Namespace, Name: member.Name}, &host) != nil || host.Status.Config == nil {
		return 0
	}
	if manifest := host.Status.Manifest; manifest != nil && manifest.Flags[etcdflags.Quota] != "" {
		return etcdflags.LimitedQuota(manifest.Flags)
	}
	return etcdflags.LimitedQuota(host.Status.Config.Flags)
}

// readerFor returns the way to a plan's members, and what a person can do if that way fails.
func (l *liveUsage) readerFor(ctx context.Context, api client.Reader, plan *v1.EtcdLifecyclePlan) (read memberReader, otherWay string, err error) {
	const useBackup = "give a backup as the SOURCE"
	config, err := l.config()
	if err != nil {
		return nil, useBackup, err
	}
	if kubeconfig := l.kubeconfigFile(); rehearsal.IsKubeconfig(kubeconfig) {
		credentials, err := rehearsal.ClientTLS(filepath.Dir(kubeconfig))
		return func(ctx context.Context, member v1.MemberStatus) (usage.Report, error) {
			return etcd.NewClient(credentials).Usage(ctx, l.request(member.ClientURL))
		}, "use the kubeconfig in the rehearsal's directory, or " + useBackup, err
	}
	if plan.Spec.StaticPods != nil {
		read, err = l.throughAgents(ctx, api, config, plan.Namespace)
		return read, "run 'etcdplan usage --local' as root on a control-plane node, or " + useBackup, err
	}
	credentials, err := clientCredentials(ctx, api, plan)
	return l.throughForwardedPorts(config, plan.Namespace, credentials), useBackup + " instead", err
}

// kubeconfigFile returns the file that the chosen context comes from, or "".
func (c *cluster) kubeconfigFile() string {
	raw, _ := c.loader().RawConfig() // the configuration has been loaded before
	if chosen := raw.Contexts[cmp.Or(c.overrides.CurrentContext, raw.CurrentContext)]; chosen != nil {
		return chosen.LocationOfOrigin
	}
	return ""
}

func clientCredentials(ctx context.Context, api client.Reader, plan *v1.EtcdLifecyclePlan) (*tls.Config, error) {
	var secret corev1.Secret
	if err := api.Get(ctx, client.ObjectKey{Namespace: plan.Namespace, Name: plan.Name + "-client"}, &secret); err != nil {
		return nil, fmt.Errorf("reading the client certificate: %w", err)
	}
	credentials, err := pki.ParseClientTLS(secret.Data["ca.crt"], secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return nil, fmt.Errorf("the Secret %s: %w", secret.Name, err)
	}
	return credentials, nil
}

// throughForwardedPorts reads members in pods. Their certificates are valid for the loopback address.
func (l *liveUsage) throughForwardedPorts(config *rest.Config, namespace string, credentials *tls.Config) memberReader {
	return func(ctx context.Context, member v1.MemberStatus) (usage.Report, error) {
		ctx, stopForwarding := context.WithCancel(ctx)
		defer stopForwarding()
		address, err := podio.Forward(ctx, config, client.ObjectKey{Namespace: namespace, Name: member.Name + "-0"}, podClientPort)
		if err != nil {
			return usage.Report{}, fmt.Errorf("forwarding its port: %w", err)
		}
		return etcd.NewClient(credentials).Usage(ctx, l.request("https://"+address))
	}
}

// throughAgents has the agent's pod on a member's node do the reading, because etcd's credentials are only there.
func (l *liveUsage) throughAgents(ctx context.Context, api client.Reader, config *rest.Config, namespace string) (memberReader, error) {
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	pods, err := core.Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.FormatLabels(kube.Component("agent"))})
	if err != nil {
		return nil, fmt.Errorf("listing the agents: %w", err)
	}
	var hosts v1.EtcdMemberList
	if err := api.List(ctx, &hosts, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("reading the EtcdMembers: %w", err)
	}
	return func(ctx context.Context, member v1.MemberStatus) (report usage.Report, err error) {
		// An adopted member need not have its node's name.
		node := member.Name
		if i := slices.IndexFunc(hosts.Items, func(host v1.EtcdMember) bool { return host.Status.MemberID == member.ID }); i >= 0 {
			node = hosts.Items[i].Name
		}
		i := slices.IndexFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node && pod.Status.Phase == corev1.PodRunning })
		if i < 0 {
			return report, errors.New("no agent runs on its node")
		}
		pod, container := client.ObjectKeyFromObject(&pods.Items[i]), pods.Items[i].Spec.Containers[0]
		command := append([]string{imageCommand, "usage", "--depth=" + strconv.Itoa(l.depth), "--client-url=" + member.ClientURL}, agentFlags(container.Args, l.node.UsageDirs())...)
		printed, err := podio.Exec(ctx, config, pod, container.Name, command)
		if err == nil {
			err = json.Unmarshal(printed, &report)
		}
		if err != nil {
			return report, fmt.Errorf("in the pod %s: %w", pod.Name, err)
		}
		return report, nil
	}, nil
}

// flagsIn returns the values of the flags in an agent's arguments, by name.
func flagsIn(args []string) map[string]string {
	flags := map[string]string{}
	for i, arg := range args {
		flag, isFlag := strings.CutPrefix(arg, "--")
		if name, value, hasValue := strings.Cut(flag, "="); isFlag && hasValue {
			flags[name] = value
		} else if isFlag && i+1 < len(args) {
			flags[name] = args[i+1]
		}
	}
	return flags
}

// agentFlags returns those of an agent's arguments that set these directories, or these other flags.
func agentFlags(args []string, dirs []agent.Dir, names ...string) (flags []string) {
	for _, dir := range dirs {
		names = append(names, dir.Flag)
	}
	given := flagsIn(args)
	for _, name := range names {
		if value, has := given[name]; has {
			flags = append(flags, "--"+name+"="+value)
		}
	}
	return flags
}

// request returns a request that shows its progress if it takes long.
func (l *liveUsage) request(clientURL string) etcd.UsageRequest {
	shown := time.Now()
	return etcd.UsageRequest{ClientURL: clientURL, Depth: l.depth, Progress: func(read usage.Amount) {
		if time.Since(shown) >= progressEvery {
			shown = time.Now()
			say(l.cmd.ErrOrStderr(), "Read %d keys (%s)...", read.Keys, dataSize(read.Bytes))
		}
	}}
}
