package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

const (
	// clockPrecision is how exact a reading of a clock must be for it to end early.
	clockPrecision = 250 * time.Millisecond
	clockInterval  = 50 * time.Millisecond
	// clockTimeout lets a member's clock pass two full seconds.
	clockTimeout = 2500 * time.Millisecond

	logSyncMetric, commitMetric = "etcd_disk_wal_fsync_duration_seconds", "etcd_disk_backend_commit_duration_seconds"
)

// Vitals reads a member's metrics.
func (c *Client) Vitals(ctx context.Context, metricsURL string) cluster.Vitals {
	page, err := c.metrics(ctx, metricsURL, logSyncMetric, commitMetric, databaseSize, quotaMetric)
	if err != nil {
		return cluster.Vitals{Error: Cause(err)}
	}
	return cluster.Vitals{
		LogSync: page.latency(logSyncMetric), Commit: page.latency(commitMetric),
		LogSyncs: page.histogram(logSyncMetric), Commits: page.histogram(commitMetric),
		DatabaseBytes: int64(page.value(databaseSize)), Quota: page.storage().Quota,
	}
}

func (m metrics) histogram(name string) (copied cluster.Histogram) {
	for _, metric := range m[name].GetMetric() {
		found := metric.GetHistogram()
		copied = cluster.Histogram{Count: found.GetSampleCount(), Sum: found.GetSampleSum(), Buckets: map[float64]uint64{}}
		for _, bucket := range found.GetBucket() {
			copied.Buckets[bucket.GetUpperBound()] = bucket.GetCumulativeCount()
		}
	}
	return copied
}

// latency summarizes a histogram of seconds. Like Prometheus, it assumes that the samples in a bucket are spread evenly.
func (m metrics) latency(name string) (latency cluster.Latency) {
	for _, metric := range m[name].GetMetric() {
		latency.Count = metric.GetHistogram().GetSampleCount()
		rank, bound, below := 0.99*float64(latency.Count), 0.0, 0.0
		for _, bucket := range metric.GetHistogram().GetBucket() {
			count := float64(bucket.GetCumulativeCount())
			if latency.Count == 0 || math.IsInf(bucket.GetUpperBound(), 1) {
				break
			} else if count >= rank {
				bound += (bucket.GetUpperBound() - bound) * (rank - below) / (count - below)
				break
			}
			bound, below = bucket.GetUpperBound(), count
		}
		latency.P99 = time.Duration(bound * float64(time.Second))
	}
	return latency
}

// Clock compares a member's clock with this machine's. The listener is a client URL or a metrics URL.
//
// The only time that etcd tells is the header Date, which has whole seconds. Each answer limits the offset to a range,
// and the ranges' overlap becomes small once the member's clock has passed a full second.
func (c *Client) Clock(ctx context.Context, listener string) cluster.Clock {
	ctx, cancel := context.WithTimeout(ctx, clockTimeout)
	defer cancel()
	clock := cluster.Clock{Least: math.MinInt64, Most: math.MaxInt64}
	for answered := false; ; answered = true {
		asked := time.Now()
		date, err := c.date(ctx, listener)
		if err != nil && !answered {
			return cluster.Clock{Error: Cause(err)}
		} else if err != nil {
			return clock
		}
		clock.Least, clock.Most = max(clock.Least, time.Until(date)), min(clock.Most, date.Add(time.Second).Sub(asked))
		if clock.Most-clock.Least <= clockPrecision {
			return clock
		}
		time.Sleep(clockInterval)
	}
}

// date asks for a page that does not exist, which costs etcd nothing, and needs no quorum.
func (c *Client) date(ctx context.Context, listener string) (time.Time, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, listener+"/clock", nil)
	if err != nil {
		return time.Time{}, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return time.Time{}, err
	}
	// A connection is used again only if its body has been read.
	_, err = io.Copy(io.Discard, io.LimitReader(response.Body, 4096))
	if err := errors.Join(err, response.Body.Close()); err != nil {
		return time.Time{}, err
	}
	date, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil {
		return date, fmt.Errorf("%s does not tell its time", listener)
	}
	return date, nil
}

// CertificateDates returns the dates of the certificate that a member presents at an address. It trusts no CA, so the handshake ends
// as soon as the member has sent its certificate.
func CertificateDates(ctx context.Context, address string) (notBefore, notAfter time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err = (&tls.Dialer{Config: &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}}).DialContext(ctx, "tcp", address)
	if untrusted, is := errors.AsType[*tls.CertificateVerificationError](err); is {
		return untrusted.UnverifiedCertificates[0].NotBefore, untrusted.UnverifiedCertificates[0].NotAfter, nil
	}
	return notBefore, notAfter, fmt.Errorf("the member presents no certificate: %w", err)
}
