package store

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"
)

const (
	// attempts is how often a request is tried. With the pauses, the attempts outlast an outage of 15 seconds.
	attempts = 8
	// timeouts is how many of the attempts may time out, since each of those has waited long already.
	timeouts = 2
)

var busyStatuses = []int{
	http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusBadGateway,
	http.StatusServiceUnavailable, http.StatusGatewayTimeout,
}

// retry makes a request until it succeeds, or until another attempt is pointless. It returns the driver's error.
func (b *Bucket) retry(ctx context.Context, request func() error) error {
	for attempt, timedOut := 1, 0; ; attempt++ {
		err := request()
		if isTimeout(err) {
			timedOut++
		}
		if err == nil || attempt == attempts || timedOut == timeouts || !b.mayPass(err) || !pause(ctx, attempt) {
			return err
		}
	}
}

// pause waits after an attempt, and reports whether the context is still alive.
func pause(ctx context.Context, attempt int) bool {
	select {
	case <-ctx.Done():
	case <-time.After(min(125*time.Millisecond<<attempt, 4*time.Second)):
	}
	return ctx.Err() == nil
}

// isTimeout looks at every error in the chain, because an outer error may deny that an inner one is a timeout.
func isTimeout(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if timed, ok := errors.AsType[net.Error](err); ok && timed.Timeout() {
			return true
		}
	}
	return false
}

// mayPass reports whether a failure may be gone at the next attempt.
func (b *Bucket) mayPass(err error) bool {
	if errors.As(err, new(*failure)) {
		return false
	}
	if r := b.driver.rejectionIn(err); r != nil {
		return errors.Is(r.kind, errTryAgain) || slices.Contains(busyStatuses, r.status)
	}
	dns, _ := errors.AsType[*net.DNSError](err)
	return !errors.As(err, new(*tls.CertificateVerificationError)) && !errors.Is(err, http.ErrSchemeMismatch) && (dns == nil || !dns.IsNotFound)
}

// means reports whether a driver's error is a rejection of this kind.
func (b *Bucket) means(err, kind error) bool {
	r := b.driver.rejectionIn(err)
	return r != nil && errors.Is(r.kind, kind)
}
