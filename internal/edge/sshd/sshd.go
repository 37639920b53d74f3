// Package sshd answers an SSH client for one sandbox, by calls to the API. It runs beside the client,
// which reaches it through a pipe, so the API key is all the authentication that there is.
package sshd

import (
	"context"
	"crypto/ed25519"
	"io"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/internal/lib/relay"
)

// DefaultUser stands for the template's user, since SSH always names one.
const DefaultUser = "default"

// target is the sandbox and the user of a connection.
type target struct {
	client        *client.Client
	sandbox, user string
}

// Serve answers one connection, and returns once that has ended and its commands have been told.
func Serve(ctx context.Context, c *client.Client, sandbox string, in io.Reader, out io.Writer) error {
	_, key, _ := ed25519.GenerateKey(nil) // It never fails.
	signer, err := ssh.NewSignerFromKey(key)
	if err != nil {
		return err
	}
	config := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: "SSH-2.0-brig"}
	config.AddHostKey(signer)

	near, far := net.Pipe()
	defer context.AfterFunc(ctx, func() { near.Close() })()
	go func() {
		_, _ = io.Copy(far, in) // Either end of either copy ends the connection.
		far.Close()
	}()
	go func() {
		_, _ = io.Copy(out, far)
		far.Close()
	}()
	conn, channels, requests, err := ssh.NewServerConn(near, config)
	if err != nil {
		return err
	}
	go ssh.DiscardRequests(requests)
	t := target{client: c, sandbox: sandbox}
	if conn.User() != DefaultUser {
		t.user = conn.User()
	}
	ctx, cancel := context.WithCancel(ctx)
	var work sync.WaitGroup
	defer work.Wait()
	defer cancel()
	for channel := range channels {
		switch channel.ChannelType() {
		case "session":
			work.Go(func() { t.serveSession(ctx, channel) })
		case "direct-tcpip":
			go t.forward(ctx, channel)
		default:
			_ = channel.Reject(ssh.UnknownChannelType, "brig serves only sessions and forwarded ports")
		}
	}
	return nil
}

// forward joins a channel to a port of the sandbox.
func (t target) forward(ctx context.Context, request ssh.NewChannel) {
	var to struct {
		Host       string
		Port       uint32
		OriginHost string
		OriginPort uint32
	}
	err := ssh.Unmarshal(request.ExtraData(), &to)
	if addr, _ := netip.ParseAddr(to.Host); err != nil || to.Host != "localhost" && !addr.IsLoopback() && !addr.IsUnspecified() {
		_ = request.Reject(ssh.Prohibited, "brig forwards only to the sandbox's own ports, as localhost")
		return
	}
	port, err := t.client.DialPort(ctx, t.sandbox, int(to.Port))
	if err != nil {
		_ = request.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	defer port.Close()
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	sent := make(chan struct{})
	go func() {
		if _, err := io.Copy(port, channel); err != nil || relay.CloseWrite(port) != nil {
			port.Close()
		}
		close(sent)
	}()
	go func() {
		// The requests end when the client closes the channel.
		ssh.DiscardRequests(requests)
		<-sent
		port.Close()
	}()
	if _, err := io.Copy(channel, port); err == nil && channel.CloseWrite() == nil {
		<-sent
	}
}
