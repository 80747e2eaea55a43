package cli

import (
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// findMember returns the member with this ID or name. It tries IDs first, so that an ID is never ambiguous.
func findMember(plan *v1.EtcdLifecyclePlan, nameOrID string) (v1.MemberStatus, error) {
	members, key := plan.Status.Members, client.ObjectKeyFromObject(plan)
	if i := slices.IndexFunc(members, hasID(nameOrID)); i >= 0 {
		return members[i], nil
	}
	named := slices.DeleteFunc(slices.Clone(members), func(m v1.MemberStatus) bool { return m.Name != nameOrID })
	switch len(named) {
	case 0:
		return v1.MemberStatus{}, fmt.Errorf("%s has no member %q; it has %s", key, nameOrID, memberLabels(members))
	case 1:
		return named[0], nil
	default:
		return v1.MemberStatus{}, fmt.Errorf("%s has %d members of that name: %s; give the ID instead", key, len(named), memberLabels(named))
	}
}

// sameID reports whether two member IDs are equal. Like the controller, it ignores case and leading zeros.
func sameID(a, b string) bool {
	return strings.EqualFold(strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0"))
}

func hasID(id string) func(v1.MemberStatus) bool {
	return func(m v1.MemberStatus) bool { return sameID(m.ID, id) }
}

func listsID(ids []string, id string) bool {
	return slices.ContainsFunc(ids, func(listed string) bool { return sameID(listed, id) })
}

func memberLabel(m v1.MemberStatus) string {
	if m.Name == "" {
		return m.ID
	}
	return fmt.Sprintf("%s (%s)", m.Name, m.ID)
}

func memberLabels(members []v1.MemberStatus) string {
	if len(members) == 0 {
		return "none"
	}
	labels := make([]string, len(members))
	for i, m := range members {
		labels[i] = memberLabel(m)
	}
	return strings.Join(labels, ", ")
}
