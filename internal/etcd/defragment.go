package etcd

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Defragment has a member defragment its database, and waits for that. The member serves no client meanwhile, but it
// still votes and takes the leader's entries. It goes on if the context ends.
func (c *Client) Defragment(ctx context.Context, clientURL string) error {
	// A probe fails while the member is busy, and then drops its connection. So the call has a connection of its own.
	own := NewClient(c.tls)
	own.dialOptions = c.dialOptions
	defer own.Close()
	member, err := own.member(clientURL)
	if err != nil {
		return err
	}
	if _, err = pb.NewMaintenanceClient(member.ActiveConnection()).Defragment(ctx, &pb.DefragmentRequest{}); err != nil {
		return c.explain(clientURL, err)
	}
	return nil
}
