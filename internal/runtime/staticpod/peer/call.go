package peer

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
)

// Call names a call whose request and reply are JSON. The client repeats a call whose connection was dropped, so a
// handler must be safe to repeat.
type Call[Request, Reply any] string

// Handle registers the call's handler. Its context ends when the caller goes away. Its error reaches the caller as
// a Refusal.
func (c Call[Request, Reply]) Handle(s *Server, handle func(context.Context, Request) (Reply, error)) {
	Download[Request](c).Handle(s, func(ctx context.Context, request Request, w io.Writer) error {
		reply, err := handle(ctx, request)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(reply)
	})
}

// Do calls the node at an address, which has no port. It waits for the reply until ctx ends.
func (c Call[Request, Reply]) Do(ctx context.Context, client Client, address string, request Request) (reply Reply, err error) {
	body, err := client.post(ctx, address, string(c), request)
	if err != nil {
		return reply, err
	}
	defer func() { _ = body.Close() }()
	if err := json.NewDecoder(io.LimitReader(body, largestMessage)).Decode(&reply); err != nil {
		return reply, unreachable(err)
	}
	return reply, nil
}

// Download names a call whose reply is a stream of bytes.
type Download[Request any] string

// Handle registers the download's handler. An error before the first byte reaches the caller as a Refusal. A later
// error breaks the stream, so the caller never takes a part for the whole.
func (d Download[Request]) Handle(s *Server, handle func(context.Context, Request, io.Writer) error) {
	s.calls.HandleFunc("POST /"+string(d), func(w http.ResponseWriter, r *http.Request) {
		var request Request
		// The server notices a caller that has gone only once the whole body is read.
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, largestMessage))
		if err = errors.Join(err, json.Unmarshal(body, &request)); err != nil {
			http.Error(w, "its agent cannot read the request: "+err.Error(), http.StatusBadRequest)
			return
		}
		stream := &watchedWriter{to: w}
		if err := handle(r.Context(), request, stream); err != nil && stream.begun {
			panic(http.ErrAbortHandler)
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
		}
	})
}

// Open begins the download from the node at an address. Reading fails if the stream breaks, or if ctx ends.
func (d Download[Request]) Open(ctx context.Context, client Client, address string, request Request) (io.ReadCloser, error) {
	return client.post(ctx, address, string(d), request)
}

// watchedWriter notes whether anything was written.
type watchedWriter struct {
	to    io.Writer
	begun bool
}

func (w *watchedWriter) Write(data []byte) (int, error) {
	w.begun = true
	return w.to.Write(data)
}
