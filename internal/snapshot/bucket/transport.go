package bucket

import (
	"context"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

const (
	// attempts is how often a request is tried. With the pauses, the attempts outlast an outage of 15
	// seconds.
	attempts = 8
	// idleTimeout is how long a store may send nothing before it counts as hung.
	idleTimeout = 15 * time.Second
	// writeTimeout allows for a slow link, and for a store that joins the parts of an upload before it answers.
	writeTimeout = 5 * time.Minute
)

func pauseAfter(attempt int) time.Duration { return min(125*time.Millisecond<<attempt, 4*time.Second) }

func newRetryer() aws.Retryer {
	return retry.NewStandard(func(options *retry.StandardOptions) {
		options.MaxAttempts, options.RateLimiter = attempts, ratelimit.None
		options.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) { return pauseAfter(attempt), nil })
		// S3 asks for a conditional write to be sent again after a conflict.
		options.Retryables = append(options.Retryables, retry.RetryableHTTPStatusCode{Codes: map[int]struct{}{http.StatusConflict: {}, http.StatusTooManyRequests: {}}})
	})
}

// addContentMD5 gives uploads the one checksum that every store accepts, and that Object Lock demands.
func addContentMD5(stack *middleware.Stack) error {
	if operation := stack.ID(); operation != "PutObject" && operation != "UploadPart" {
		return nil
	}
	return smithyhttp.AddContentChecksumMiddleware(stack)
}

// timeoutTransport fails a request when the store stops responding, so that the request can be retried.
type timeoutTransport struct{ http.RoundTripper }

func (i timeoutTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	timeout := idleTimeout
	if request.Method == http.MethodPut || request.Method == http.MethodPost {
		timeout = writeTimeout
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	body := &watchedBody{timeout: timeout, cancel: cancel, idle: time.AfterFunc(timeout, func() { cancel(os.ErrDeadlineExceeded) })}
	response, err := i.RoundTripper.RoundTrip(request.WithContext(ctx))
	if body.idle.Stop(); err != nil {
		cancel(nil)
		return nil, err
	}
	body.ReadCloser, response.Body = response.Body, body
	return response, nil
}

// watchedBody is a response body with an idle timer. The timer runs only during a Read, so that a slow
// consumer does not count against the store.
type watchedBody struct {
	io.ReadCloser
	timeout time.Duration
	idle    *time.Timer
	cancel  context.CancelCauseFunc
}

func (w *watchedBody) Read(buffer []byte) (int, error) {
	w.idle.Reset(w.timeout)
	defer w.idle.Stop()
	return w.ReadCloser.Read(buffer)
}

func (w *watchedBody) Close() error {
	defer w.cancel(nil)
	return w.ReadCloser.Close()
}
