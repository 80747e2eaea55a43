package etcd

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/usage"
)

// UsageRequest asks what fills one member's database.
type UsageRequest struct {
	ClientURL string
	// Depth is the number of parts in a prefix.
	Depth int
	// FindCompacted also finds the oldest revision that can be read.
	FindCompacted bool
	// Progress, if set, is called after each page with all that has been read.
	Progress func(usage.Amount)
}

// Usage reads every current key of a member in pages, and adds them up by prefix. The member goes on applying
// writes meanwhile. It needs no quorum, and may have raised an alarm.
func (c *Client) Usage(ctx context.Context, request UsageRequest) (usage.Report, error) {
	// The reading has its own connection, because a failed probe closes its connection.
	own := NewClient(c.tls)
	own.user = c.user
	defer own.Close()
	report, err := own.usage(ctx, request)
	if failed, is := errors.AsType[memberError](err); is {
		err = failed.error
	}
	if err != nil {
		return usage.Report{}, c.explain(request.ClientURL, err)
	}
	return report, nil
}

func (c *Client) usage(ctx context.Context, order UsageRequest) (usage.Report, error) {
	asking, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	_, status, err := c.status(asking, order.ClientURL)
	if err != nil {
		return usage.Report{}, err
	}

	tally, revision := usage.NewTally(order.Depth), status.GetHeader().GetRevision()
	for at, more := (cursor{from: []byte{0}, keys: 1}), true; more; {
		request := at.request(revision)
		switch page, err := c.read(ctx, order.ClientURL, request, grpc.MaxCallRecvMsgSize(pageLimit(request))); {
		case isCompacted(err) && revision != 0:
			revision = 0 // the remaining pages are read at the latest revision
		case isTooLarge(err) && at.keys > 1:
			at.keys = 1
		case err != nil:
			return usage.Report{}, err
		default:
			for _, kv := range page.Kvs {
				tally.AddKey(kv.Key, len(kv.Value))
			}
			if more = at.advance(request, page); order.Progress != nil {
				order.Progress(tally.Total())
			}
		}
	}

	report := tally.Report()
	report.Bytes, report.BytesInUse, report.Revision = status.DbSize, status.DbSizeInUse, status.GetHeader().GetRevision()
	report.Quota = max(status.DbSizeQuota, 0) // etcd 3.5 does not report it
	report.NoSpace = slices.ContainsFunc(statusOf(status).Alarms, func(alarm cluster.Alarm) bool { return alarm.Kind == cluster.AlarmNoSpace })
	if order.FindCompacted {
		report.Compacted, err = c.oldestRevision(ctx, order.ClientURL, report.Revision)
	}
	return report, err
}
