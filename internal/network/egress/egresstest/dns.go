package egresstest

import (
	"net"
	"strings"

	"github.com/miekg/dns"
)

// Move gives a name a new address.
func (w *World) Move(name, addr string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.moved[name] = addr
}

func (w *World) addressOf(name string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if addr := w.moved[name]; addr != "" {
		return addr
	}
	for domain, addr := range map[string]string{
		"site.test": SiteAddr, "cotenant.test": SiteAddr, "other.test": OtherAddr, "private.test": PrivateAddr,
	} {
		if name == domain || strings.HasSuffix(name, "."+domain) {
			return addr
		}
	}
	return ""
}

func (w *World) serveDNS() error {
	conn, err := net.ListenPacket("udp4", DNSAddr+":53")
	if err != nil {
		return err
	}
	w.closers = append(w.closers, conn)
	go func() { _ = dns.ActivateAndServe(nil, conn, dns.HandlerFunc(w.answer)) }()
	return nil
}

// answer reaches every address through an alias, and with SiteAddr it slips in
// records for other.test that nobody asked for.
func (w *World) answer(rw dns.ResponseWriter, query *dns.Msg) {
	w.record("dns", rw.LocalAddr(), query.String(), nil)
	question := query.Question[0]
	header := func(name string, kind uint16) dns.RR_Header {
		return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET}
	}
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	switch addr := w.addressOf(strings.ToLower(strings.TrimSuffix(question.Name, "."))); {
	case addr == "":
		reply.Rcode = dns.RcodeNameError
	case question.Qtype == dns.TypeTXT:
		reply.Answer = []dns.RR{&dns.TXT{Hdr: header(question.Name, dns.TypeTXT), Txt: []string{"text of " + addr}}}
	case question.Qtype == dns.TypeA:
		if addr == SiteAddr {
			reply.Extra = []dns.RR{&dns.A{Hdr: header("other.test.", dns.TypeA), A: net.ParseIP(OtherAddr)}}
		}
		reply.Answer = append(reply.Extra,
			&dns.CNAME{Hdr: header(question.Name, dns.TypeCNAME), Target: "edge.test."},
			&dns.A{Hdr: header("edge.test.", dns.TypeA), A: net.ParseIP(addr)})
	}
	_ = rw.WriteMsg(reply)
}
