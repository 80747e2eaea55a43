package fill

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// FewKeys is how many keys UntilNoSpace writes in one transaction. With so few, history fills the database.
const FewKeys = 32

// UntilNoSpace writes to this many keys in turn, until etcd refuses with NOSPACE. It returns how many puts etcd has
// acknowledged.
func UntilNoSpace(t testing.TB, etcd *clientv3.Client, prefix string, keys int64) (written int64) {
	t.Helper()
	value, puts := make([]byte, ObjectSize), make([]clientv3.Op, FewKeys)
	var err error
	for deadline := time.Now().Add(3 * time.Minute); time.Now().Before(deadline); {
		for i := range puts {
			_, _ = rand.Read(value) // it never fails
			puts[i] = clientv3.OpPut(fmt.Sprint(prefix, (written+int64(i))%keys), string(value))
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		_, err = etcd.Txn(ctx).Then(puts...).Commit()
		if cancel(); errors.Is(err, rpctypes.ErrNoSpace) {
			return written
		} else if err == nil {
			written += FewKeys
		}
	}
	t.Fatalf("no NOSPACE after %d puts; the last error was %v", written, err)
	return written
}
