package pod

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// foundSlot is a slot as the Platform sees it.
type foundSlot struct {
	slot
	// member is nil until the slot has an EtcdMember.
	member *v1.EtcdMember
	// used means that the slot has been given a member. pvcDeleting means that its bound PVC is being deleted.
	used, pvcDeleting, retired bool
	// config is the member's configuration, if that can be read.
	config *v1.MemberConfig
	// pvcVersion is the resource version of the slot's PVC, if it has one.
	pvcVersion string
}

type slots []*foundSlot

func isUsed(s *foundSlot) bool { return s.used && !s.retired }

// findSlots returns the cluster's slots. It also lists records and PVCs, so that no data is overlooked when the
// EtcdMembers are gone. It adds enough new slots for the strategy, and for one more member.
func (r *Runtime) findSlots(ctx context.Context, c clusterKey, plan plan.Plan, members []v1.EtcdMember) (slots, error) {
	var records corev1.ConfigMapList
	var pvcs corev1.PersistentVolumeClaimList
	if err := errors.Join(r.client.List(ctx, &records, c.selection()...), r.client.List(ctx, &pvcs, c.selection()...)); err != nil {
		return nil, err
	}

	byNumber, last := map[int]*foundSlot{}, 0
	named := func(name string) *foundSlot {
		s, is := c.slotNamed(name)
		if !is {
			return &foundSlot{}
		}
		byNumber[s.number], last = cmp.Or(byNumber[s.number], &foundSlot{slot: s}), max(last, s.number)
		return byNumber[s.number]
	}
	for i, member := range members {
		named(member.Name).member = &members[i]
	}
	for _, stored := range records.Items {
		// A record that cannot be read may belong to a member, so its slot counts as used. The runner reports the
		// error.
		record, err := parseRecord(stored.Data[recordKey])
		s := named(stored.Name)
		s.used, s.retired, s.config = err != nil || record.Config != nil, record.Retired, record.Config
	}
	for _, pvc := range pvcs.Items {
		s := named(pvc.Name)
		copied, err := parseRecord(pvc.Annotations[recordAnnotation])
		s.used, s.config = s.used || err != nil || copied.Config != nil, cmp.Or(s.config, copied.Config)
		s.retired = s.retired || (pvc.Labels[retiredLabel] != "" && !s.hasMember())
		s.pvcDeleting, s.pvcVersion = pvc.DeletionTimestamp != nil && pvc.Status.Phase == corev1.ClaimBound, pvc.ResourceVersion
	}

	found := slots(slices.SortedFunc(maps.Values(byNumber), func(a, b *foundSlot) int { return a.number - b.number }))
	found = slices.DeleteFunc(found, func(s *foundSlot) bool { return s.retired && s.member == nil })
	for found.lackRoom(plan.Strategy) {
		last++
		found = append(found, &foundSlot{slot: slot{c, last}})
	}
	return found, nil
}

func (s *foundSlot) hasMember() bool { return s.member != nil && s.member.Status.MemberID != "" }

func (found slots) lackRoom(strategy v1.Strategy) bool {
	eligible := slices.DeleteFunc(slices.Clone(found), func(s *foundSlot) bool { return s.retired || s.pvcDeleting })
	return !slices.ContainsFunc(eligible, func(s *foundSlot) bool { return !s.used }) || (strategy != v1.StrategyUnsafe && len(eligible) < 3)
}

// admit reports whether some member is configured to accept peers with this common name.
func (found slots) admit(name string) bool {
	return slices.ContainsFunc(found, func(s *foundSlot) bool {
		return isUsed(s) && s.config != nil && slices.Contains(strings.Split(s.config.Flags[etcdflags.PeerName], ","), name)
	})
}

func (found slots) hosts() []cluster.Host {
	var hosts []cluster.Host
	for _, s := range found {
		host := cluster.Host{Name: s.name(), PeerURL: s.peerURL(), Reporting: true, Leaving: s.retired || s.pvcDeleting, Former: s.retired}
		// An unused slot has no client URL, because looking its name up before its Service exists would leave a
		// negative entry in DNS caches.
		if isUsed(s) {
			host.ClientURL = s.clientURL()
		}
		if s.member != nil {
			host.Zone = s.member.Status.Pod.Zone
		}
		hosts = append(hosts, host)
	}
	return hosts
}

// taken reports a name conflict in a slot that has no member. The planner would otherwise just avoid that slot.
func (found slots) taken() *cluster.Event {
	for _, s := range found {
		if !s.used && s.member != nil && s.member.Status.Error != "" {
			return &cluster.Event{Reason: v1.ReasonNameTaken, Message: s.member.Status.Error}
		}
	}
	return nil
}
