package controllers

import (
	"context"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
)

const (
	// These are the pauses after a measurement has failed. The cure of NOSPACE waits for its measurement.
	measureAgainAfter, measureAgainInCure = 5 * time.Minute, 5 * time.Second
	// namedPrefixes is how many prefixes the warning names.
	namedPrefixes = 3
)

// measuring is one reading of a database for the warning about the quota, or for the cure of NOSPACE. It outlasts a reconcile.
type measuring struct {
	// wantedAt is when the planner last asked for the measurement.
	wantedAt time.Time

	cancel context.CancelFunc
	done   chan struct{}
	// usage is nil if the reading has failed.
	usage   *cluster.Usage
	endedAt time.Time
}

// measure carries out a decision's Measure in the background, and keeps the result for the next observation. It
// reports whether a result has just arrived, which makes the decision's warning out of date.
func (p *pass) measure(ctx context.Context) (arrived bool) {
	c := p.connection
	if p.memory.usage = p.decision.Usage; p.decision.Measure == "" {
		// A missed probe must not make the reading begin again.
		if c.measuring != nil && time.Since(c.measuring.wantedAt) > abandonHashingAfter {
			c.stopMeasuring()
		}
		return false
	}
	if c.measuring == nil {
		c.startMeasuring(ctx, p.decision.Measure)
		// A small database is read at once, so that its warning is announced only with the prefixes.
		select {
		case <-c.measuring.done:
		case <-time.After(observationMaxAge):
		case <-ctx.Done():
		}
	}
	c.measuring.wantedAt = time.Now()
	select {
	case <-c.measuring.done:
	default:
		return false
	}
	pause := measureAgainAfter
	if p.decision.Journal.Cure != nil {
		pause = measureAgainInCure
	}
	if p.memory.usage = c.measuring.usage; p.memory.usage != nil || time.Since(c.measuring.endedAt) > pause {
		c.stopMeasuring()
	}
	return p.memory.usage != nil
}

func (c *connection) startMeasuring(reconcile context.Context, clientURL string) {
	log := ctrl.LoggerFrom(reconcile)
	ctx, cancel := context.WithCancel(c.life)
	m := &measuring{cancel: cancel, done: make(chan struct{})}
	c.measuring = m
	go func() {
		defer close(m.done)
		report, err := c.etcd.Usage(ctx, etcd.UsageRequest{ClientURL: clientURL, Depth: 1, FindCompacted: true})
		if m.endedAt = time.Now(); err != nil {
			if ctx.Err() == nil {
				log.Error(err, "cannot find the largest prefixes", "member", clientURL)
			}
			return
		}
		m.usage = &cluster.Usage{
			Bytes: report.Bytes, CurrentBytes: report.Total.Bytes, StoredBytes: report.StoredBytes,
			Compacted: report.Compacted, Revision: report.Revision, At: m.endedAt,
		}
		for _, prefix := range report.Prefixes[:min(len(report.Prefixes), namedPrefixes)] {
			m.usage.Largest = append(m.usage.Largest, cluster.PrefixUsage{Prefix: prefix.Prefix, Bytes: prefix.Bytes})
		}
	}()
}

func (c *connection) stopMeasuring() {
	if c.measuring != nil {
		c.measuring.cancel()
		c.measuring = nil
	}
}
