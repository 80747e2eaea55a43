package daemon

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
)

const (
	exportRetryInterval = 2 * time.Second
	scrapeTimeout       = 10 * time.Second
)

// export serves one collector's metrics and nothing else, since the node's whole network can reach the port. If
// the port is taken, export keeps trying, because the agent must go on managing etcd without metrics.
func export(ctx context.Context, address string, collector prometheus.Collector) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &http.Server{Addr: address, Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, MaxHeaderBytes: 1 << 14}
	context.AfterFunc(ctx, func() { _ = server.Close() })

	lastError := ""
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := server.ListenAndServe(); ctx.Err() == nil && err.Error() != lastError {
			lastError = err.Error()
			ctrl.LoggerFrom(ctx).Error(err, "the member's metrics are not served; free the port, or choose another with --metrics-port")
		}
	}, exportRetryInterval)
}
