package etcd

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// get fetches a URL, and passes the body to read. A member that runs with --listen-client-http-urls serves no
// HTTP at its client URL.
func (c *Client) get(ctx context.Context, url string, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	// Compressing the page would cost etcd more than writing it.
	request.Header.Set("Accept-Encoding", "identity")
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", url, response.Status)
	}
	return read(response.Body)
}

func (c *Client) getJSON(ctx context.Context, url string, into any) error {
	return c.get(ctx, url, func(page io.Reader) error {
		body, err := io.ReadAll(io.LimitReader(page, 4096))
		if err != nil {
			return err
		}
		return json.Unmarshal(body, into)
	})
}
