package bugreport

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/etcdplan/etcdplan/internal/metrics"
)

const (
	// logLines and logBytes limit each log, and mostPods limits the number of pods whose logs are read.
	logLines = 5000
	logBytes = 4 << 20
	mostPods = 50

	componentLabel = "app.kubernetes.io/component"
)

// readPods adds the logs of the pods that have been found, and the metrics of the controller and the agents.
func (c *clusterReader) readPods(ctx context.Context) {
	var pods []*corev1.Pod
	for _, key := range sortedKeys(c.pods) {
		pod := &corev1.Pod{}
		encoded, err := json.Marshal(c.pods[key].Object)
		if err := cmp.Or(err, json.Unmarshal(encoded, pod)); err != nil {
			c.report.Miss(path.Join("logs", key), err)
			// A guard logs nothing, and the API server's log is about other people's objects.
		} else if pod.Labels[componentLabel] != "guard" && pod.Labels["component"] != "kube-apiserver" {
			pods = append(pods, pod)
		}
	}
	if len(pods) > mostPods {
		slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(c.urgency(b), c.urgency(a)) })
		c.report.Miss("logs", fmt.Errorf("a report has the logs of only %d pods, and there are %d; name one plan", mostPods, len(pods)))
		pods = pods[:mostPods]
	}

	var reading errgroup.Group
	reading.SetLimit(requests)
	for _, pod := range pods {
		reading.Go(func() error {
			c.readLogs(ctx, pod)
			c.readMetrics(ctx, pod)
			return nil
		})
	}
	_ = reading.Wait() // each part records its own error
}

// urgency puts etcdplan's own pods first, and then the pods in trouble.
func (c *clusterReader) urgency(pod *corev1.Pod) int {
	switch {
	case pod.Namespace == c.ManagerNamespace || pod.Labels["component"] == "etcd":
		return 2
	case slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return !s.Ready || s.RestartCount > 0 }):
		return 1
	default:
		return 0
	}
}

func (c *clusterReader) podRequest(pod *corev1.Pod, name, subresource string) *rest.Request {
	return c.API.Get().AbsPath(coreGroup).Namespace(pod.Namespace).Resource("pods").Name(name).SubResource(subresource)
}

func (c *clusterReader) readLogs(ctx context.Context, pod *corev1.Pod) {
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		for suffix, state := range map[string]corev1.ContainerState{".log": container.State, ".previous.log": container.LastTerminationState} {
			if state.Running == nil && state.Terminated == nil {
				continue
			}
			file := path.Join("logs", pod.Namespace, pod.Name, container.Name+suffix)
			// The parameter limitBytes would cut off the end of the log, which matters most.
			result := c.podRequest(pod, pod.Name, "log").Param("container", container.Name).Param("tailLines", strconv.Itoa(logLines)).
				Param("previous", strconv.FormatBool(suffix != ".log")).Do(ctx)
			if text, err := result.Raw(); err != nil {
				c.report.Miss(file, result.Error())
			} else {
				c.report.addLog(file, string(text[max(0, len(text)-logBytes):]))
			}
		}
	}
}

// readMetrics adds etcdplan's own gauges, which hold the sizes and the lag that no status holds.
func (c *clusterReader) readMetrics(ctx context.Context, pod *corev1.Pod) {
	var port string
	switch container := pod.Spec.Containers[0]; {
	case pod.Status.Phase != corev1.PodRunning:
	case pod.Labels[componentLabel] == "manager" && len(container.Ports) > 0:
		port = strconv.Itoa(int(container.Ports[0].ContainerPort))
	case pod.Labels[componentLabel] == "agent":
		port = metrics.AgentPortIn(container.Args)
	}
	if port == "" || port == "0" {
		return
	}
	file := path.Join("metrics", pod.Name+".yaml")
	result := c.podRequest(pod, pod.Name+":"+port, "proxy").Suffix("metrics").Do(ctx)
	page, err := result.Raw()
	if err != nil {
		c.report.Miss(file, result.Error())
		return
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(page))
	if err != nil {
		c.report.Miss(file, err)
		return
	}
	c.report.add(file, func(chooser *chooser) any {
		kept := map[string][]object{}
		for name, family := range families {
			for _, metric := range family.GetMetric() {
				series, chosen := object{"value": strconv.FormatFloat(metric.GetGauge().GetValue(), 'f', -1, 64)}, true
				for _, label := range metric.GetLabel() {
					series[label.GetName()] = chooser.message(label.GetValue())
					wanted := map[string]string{"plan": c.Plan, "plan_namespace": c.Namespace}[label.GetName()]
					chosen = chosen && (wanted == "" || wanted == label.GetValue())
				}
				if chosen && metric.GetGauge() != nil && strings.HasPrefix(name, "etcdplan_") {
					kept[name] = append(kept[name], series)
				}
			}
		}
		return kept
	})
}
