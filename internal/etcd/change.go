package etcd

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

const (
	// lull is the pause in writes that awaitLull waits for, which is about as long as leadership takes to
	// move.
	lull, awaitLullFor = 15 * time.Millisecond, 150 * time.Millisecond
)

// Do makes one change to the cluster. If the change has already been made, Do returns nil.
func (c *Client) Do(ctx context.Context, call cluster.Call) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.CallTimeout)
	defer cancel()
	if call.Action == v1.ActionCompact {
		return c.compact(ctx, call)
	}
	member, err := c.member(call.Via)
	if err != nil {
		return err
	}

	switch err := do(ctx, member, call); {
	case err == nil, errors.Is(err, rpctypes.ErrPeerURLExist), errors.Is(err, rpctypes.ErrMemberExist),
		errors.Is(err, rpctypes.ErrMemberNotLearner), errors.Is(err, rpctypes.ErrMemberNotFound),
		errors.Is(err, rpctypes.ErrDowngradeInProcess), errors.Is(err, rpctypes.ErrNoInflightDowngrade):
		return nil
	case errors.Is(err, rpctypes.ErrUnhealthy):
		return explained{"etcd answers " + strconv.Quote(Cause(err)) + ", as it does until its voting members have been connected for 5s", err}
	default:
		return c.explain(call.Via, err)
	}
}

func do(ctx context.Context, member *clientv3.Client, call cluster.Call) (err error) {
	id := parseID(call.MemberID)
	switch call.Action {
	case v1.ActionAddLearner:
		_, err = member.MemberAddAsLearner(ctx, []string{call.PeerURL})
	case v1.ActionPromote:
		_, err = member.MemberPromote(ctx, id)
	case v1.ActionRemoveMember:
		_, err = member.MemberRemove(ctx, id)
	case v1.ActionMoveLeader:
		awaitLull(ctx, member)
		_, err = member.MoveLeader(ctx, id)
	case v1.ActionEnableDowngrade:
		_, err = member.Downgrade(ctx, clientv3.DowngradeEnable, call.Series)
	case v1.ActionCancelDowngrade:
		_, err = member.Downgrade(ctx, clientv3.DowngradeCancel, "")
	case v1.ActionDisarmAlarm:
		for _, alarm := range call.Alarms {
			kind := pb.AlarmType(pb.AlarmType_value[alarm.Kind])
			if _, err = member.AlarmDisarm(ctx, &clientv3.AlarmMember{MemberID: parseID(alarm.MemberID), Alarm: kind}); err != nil {
				break
			}
		}
	default:
		err = fmt.Errorf("%s is not a call to etcd", call.Action)
	}
	return err
}

// awaitLull waits briefly for a pause in the leader's writes. etcd drops the writes that arrive while
// leadership moves, and the controller's own claim and Event have just caused a burst of writes.
func awaitLull(ctx context.Context, leader *clientv3.Client) {
	ctx, cancel := context.WithTimeout(ctx, awaitLullFor)
	defer cancel()
	for index := uint64(0); ; time.Sleep(lull) {
		status, err := pb.NewMaintenanceClient(leader.ActiveConnection()).Status(ctx, &pb.StatusRequest{})
		if err != nil || status.RaftIndex == index {
			return
		}
		index = status.RaftIndex
	}
}

// parseID parses a hexadecimal member ID. For a call that names no member it returns 0, which no member has.
func parseID(id string) uint64 {
	number, _ := strconv.ParseUint(id, 16, 64)
	return number
}
