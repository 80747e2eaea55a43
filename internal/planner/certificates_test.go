package planner_test

import "time"

// applyCertificateCommand plays a command about CAs, and reports whether the command was one.
func (s *story) applyCertificateCommand(command string, args []string) bool {
	switch c := s.cluster; command {
	case "ca":
		c.UseCA(time.Time{})
	case "named-ca":
		c.NamedCA = args[0]
	case "provided-ca":
		c.ProvidedCA = args[0]
	case "never-reported-ca":
		s.host(args[0]).Actual.Certificates = nil
	case "cas":
		for _, host := range c.Hosts {
			if cas := host.Actual.Certificates; host.Actual.APIServer != nil {
				s.printf("%s signs with %s, holds two: %t, stage %q; etcd trusts %v, the API server %v", host.Name, cas.CA.ID, cas.Next != nil || cas.Previous != "", cas.Stage, host.Trusts, host.APIServerTrusts)
			} else if host.Actual.Config != nil {
				s.printf("%s signs with %s, holds two: %t, stage %q; etcd trusts %v", host.Name, cas.CA.ID, cas.Next != nil || cas.Previous != "", cas.Stage, host.Trusts)
			}
		}
	default:
		return false
	}
	return true
}
