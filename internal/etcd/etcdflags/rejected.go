package etcdflags

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// PeerName is the flag that admits only certificates with one common name to the peer port.
const PeerName = "peer-cert-allowed-cn"

// owned are the flags that give a member its identity, addresses, storage and certificates.
var owned = []string{
	"name", "data-dir", "wal-dir",
	"listen-peer-urls", "listen-client-urls", "listen-client-http-urls",
	"initial-advertise-peer-urls", "advertise-client-urls",
	"initial-cluster", "initial-cluster-state", "initial-cluster-token",
	"cert-file", "key-file", "trusted-ca-file", "client-cert-auth", "auto-tls",
	"client-cert-file", "client-key-file",
	"peer-cert-file", "peer-key-file", "peer-trusted-ca-file", "peer-client-cert-auth", "peer-auto-tls",
	"peer-client-cert-file", "peer-client-key-file",
}

// trust are the other flags that decide which clients and peers etcd accepts. A wrong value locks out peers,
// API servers or the controller, while the member itself looks healthy. No plan can set these flags, but they
// are not Owned: if an adopted manifest has them, they stay there, and new members get them too.
var trust = []string{
	PeerName, "peer-cert-allowed-hostname", "client-cert-allowed-hostname",
	"peer-crl-file", "client-crl-file", "auth-token",
}

// harmful maps each flag that would break one of etcdplan's guarantees to its effect.
var harmful = map[string]string{
	"force-new-cluster": "it makes each member drop its peers",
	"unsafe-no-fsync":   "it loses acknowledged writes in a crash",
	"config-file":       "it makes etcd ignore every other flag",
	"proxy":             "it turns a member into a proxy",
	"version":           "it makes etcd exit at once (the version goes in spec.upgrade.version)",
	"help":              "it makes etcd exit at once",
	"h":                 "it makes etcd exit at once",
}

// Owned reports whether the controller sets a flag for each member. A plan cannot set such a flag.
func Owned(name string) bool {
	return slices.Contains(owned, name) || strings.HasPrefix(name, "discovery")
}

// Harmful reports whether a flag would break one of etcdplan's guarantees, and so must not be passed to etcd.
func Harmful(name, value string) bool { return harm(name, value) != nil }

func checkAllowed(name, value string) error {
	if Owned(name) {
		return errors.New("cannot be set, because the controller owns it; remove it")
	}
	if slices.Contains(trust, name) {
		return errors.New("cannot be set, because it decides which clients and peers etcd trusts; remove it (on a control plane, set it in each node's etcd.yaml)")
	}
	return harm(name, value)
}

func harm(name, value string) error {
	if effect, found := harmful[name]; found {
		return fmt.Errorf("cannot be set, because %s; remove it", effect)
	}
	if on, _ := strconv.ParseBool(value); name == "strict-reconfig-check" && !on {
		return errors.New("cannot be turned off, because it guards the quorum; remove it")
	}
	if name == "v2-deprecation" && value == "write-only-drop-data" {
		return errors.New("cannot be write-only-drop-data, because that deletes data; use write-only")
	}
	return nil
}
