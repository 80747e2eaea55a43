package pki_test

import (
	"crypto/x509"
	"testing"

	"github.com/etcdplan/etcdplan/internal/pki"
)

func TestARootVouchesForEachCABelowIt(t *testing.T) {
	root, unrelated := must(pki.NewAuthority("root")), must(pki.NewAuthority("unrelated")).Certificate()
	below := func(name string) *x509.Certificate {
		return must(root.CrossSign(must(pki.NewAuthority(name)).Certificate()))
	}
	previous, next := below("previous"), below("next")
	for name, test := range map[string]struct {
		trusted []*x509.Certificate
		want    bool
	}{
		"a sibling alone":         {[]*x509.Certificate{next}, false},
		"an unrelated CA":         {[]*x509.Certificate{next, unrelated}, false},
		"a sibling with its root": {[]*x509.Certificate{next, root.Certificate()}, true},
		"the CA itself":           {[]*x509.Certificate{next, previous}, true},
	} {
		for _, chain := range [][]*x509.Certificate{{previous}, {previous, root.Certificate()}, {previous, unrelated}} {
			if got := pki.Vouches(test.trusted, chain); got != test.want {
				t.Errorf("%s, with a chain of %d: got %t", name, len(chain), got)
			}
		}
	}
}
