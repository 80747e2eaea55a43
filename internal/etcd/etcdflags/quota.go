package etcdflags

import (
	"math"
	"strconv"
)

// Quota is the flag that limits the database's size.
const Quota = "quota-backend-bytes"

const defaultQuota = 2 << 30

// QuotaBytes returns the limit on the database's size that etcd applies with these flags.
func QuotaBytes(flags map[string]string) int64 {
	quota, err := strconv.ParseInt(flags[Quota], 0, 64)
	switch {
	case err != nil || quota == 0:
		return defaultQuota
	case quota < 0:
		return math.MaxInt64
	default:
		return quota
	}
}

// LimitedQuota is QuotaBytes, but returns 0 if the flags turn the quota off.
func LimitedQuota(flags map[string]string) int64 {
	if quota := QuotaBytes(flags); quota != math.MaxInt64 {
		return quota
	}
	return 0
}
