package fleet

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/test/must"
)

// grpcPrefix is the length of the flag and the size that come before a gRPC message.
const grpcPrefix = 5

// route leads from the DNS name of one plan's member to a real etcd.
type route struct {
	plan        *Plan
	certificate func() (*tls.Certificate, error)
	proxy       *httputil.ReverseProxy
}

// front takes the place of every member's Service. It presents the certificate that the controller has issued for
// the plan, and passes each request to the plan's Etcd. The only answer that it changes is the member list, which
// gets the plan's own names.
type front struct {
	routes     sync.Map
	grpc, http http.Transport
}

func (f *front) start(t testing.TB, address string) {
	f.grpc.Protocols = &http.Protocols{}
	f.grpc.Protocols.SetUnencryptedHTTP2(true)
	f.http.MaxIdleConnsPerHost = 64
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: f, TLSConfig: &tls.Config{
		ClientAuth: tls.RequireAnyClientCert,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if r, known := f.routes.Load(hello.ServerName); known {
				return r.(*route).certificate()
			}
			return nil, fmt.Errorf("no member is named %s", hello.ServerName)
		},
	}}
	listener := must.Have(net.Listen("tcp", address+":2379"))(t)
	go func() { _ = server.ServeTLS(listener, "", "") }() // it ends with Close
	t.Cleanup(func() { _ = server.Close() })
}

func (f *front) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	found, _ := f.routes.Load(request.TLS.ServerName)
	r := found.(*route)
	r.proxy.ServeHTTP(response, request)
	if request.URL.Path == pb.Maintenance_Status_FullMethodName {
		r.plan.Probes.Add(1)
	}
}

func (f *front) RoundTrip(request *http.Request) (*http.Response, error) {
	if strings.HasPrefix(request.Header.Get("Content-Type"), "application/grpc") {
		return f.grpc.RoundTrip(request)
	}
	return f.http.RoundTrip(request)
}

func (f *front) add(ctx context.Context, api client.Reader, p *Plan) {
	certificate := sync.OnceValues(func() (*tls.Certificate, error) {
		var secret corev1.Secret
		if err := api.Get(ctx, client.ObjectKey{Namespace: p.Namespace, Name: p.Name + "-server"}, &secret); err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
		return &pair, err
	})
	for i, m := range p.Etcd.Members {
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: m.address})
		proxy.Transport, proxy.ModifyResponse, proxy.ErrorLog = f, p.renameMembers, log.New(io.Discard, "", 0)
		f.routes.Store(p.host(strconv.Itoa(i+1)), &route{plan: p, certificate: certificate, proxy: proxy})
	}
}

// host returns the DNS name of the member with this number.
func (p *Plan) host(number string) string { return p.Name + "-" + number + "." + p.Namespace + ".svc" }

func (p *Plan) renameMembers(response *http.Response) error {
	if response.Request.URL.Path != pb.Cluster_MemberList_FullMethodName {
		return nil
	}
	body, err := io.ReadAll(response.Body)
	if _ = response.Body.Close(); err != nil || len(body) < grpcPrefix {
		return fmt.Errorf("etcd has sent no member list (%w)", err)
	}
	var list pb.MemberListResponse
	if err := proto.Unmarshal(body[grpcPrefix:], &list); err != nil {
		return err
	}
	for _, m := range list.Members {
		if host := "https://" + p.host(m.Name); m.Name != "" {
			m.Name, m.ClientURLs, m.PeerURLs = p.Name+"-"+m.Name, []string{host + ":2379"}, []string{host + ":2380"}
		}
	}
	body, err = proto.MarshalOptions{}.MarshalAppend(body[:grpcPrefix], &list)
	binary.BigEndian.PutUint32(body[1:], uint32(len(body)-grpcPrefix))
	response.Body = io.NopCloser(bytes.NewReader(body))
	return err
}
