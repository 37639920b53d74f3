package guest

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"syscall"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

func (a *agent) start(_ *session, spec wire.CommandSpec) (wire.CommandInfo, error) {
	c, err := a.launch(spec, "")
	if err != nil {
		return wire.CommandInfo{}, err
	}
	return c.info(), nil
}

func (a *agent) command(_ *session, ref wire.CommandRef) (wire.CommandInfo, error) {
	c, err := a.commands.find(ref)
	if err != nil {
		return wire.CommandInfo{}, err
	}
	return c.info(), nil
}

func (a *agent) listCommands(s *session, _ none) error {
	return s.sendData(none{}, func(w *wire.DataWriter) error {
		lines := json.NewEncoder(w)
		for _, c := range a.commands.all() {
			if err := lines.Encode(c.info()); err != nil {
				return err
			}
		}
		return nil
	})
}

func (a *agent) stdin(s *session, args wire.Stdin) (wire.StdinResult, error) {
	data, release, err := s.ReadBulk()
	if err != nil {
		return wire.StdinResult{}, err
	}
	c, err := a.commands.find(args.Ref)
	if err != nil {
		return wire.StdinResult{}, err
	}
	offset, err := c.input.write(s.context(), args, data, release)
	return wire.StdinResult{Offset: offset}, err
}

func (a *agent) signal(_ *session, args wire.Signal) (none, error) {
	c, err := a.commands.find(args.Ref)
	if err != nil {
		return none{}, err
	}
	if err := c.signal(syscall.Signal(args.Signal)); err != nil {
		return none{}, err
	}
	if syscall.Signal(args.Signal) == syscall.SIGKILL {
		c.awaitDeath()
	}
	return none{}, nil
}

func (a *agent) resize(_ *session, args wire.Resize) (none, error) {
	c, err := a.commands.find(args.Ref)
	switch {
	case err != nil:
		return none{}, err
	case c.spec.Terminal == nil:
		return none{}, wire.Errorf(wire.CodeInvalid, "the command has no terminal")
	case setTerminalSize(c.input.file, args.Size) != nil:
		return none{}, wire.Errorf(wire.CodeConflict, "the terminal has been closed")
	}
	return none{}, nil
}

func (a *agent) attach(s *session, args wire.Attach) error {
	var c *command
	var err error
	if args.Start != nil {
		c, err = a.launch(*args.Start, args.Reader)
	} else {
		c, err = a.commands.find(args.Ref)
	}
	if err != nil {
		return err
	}
	r, offset, err := c.log.attach(args.Reader, args.Offset, args.Unacked)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.reading.Go(func() {
		defer cancel()
		readAcks(s, c.log, r)
	})
	err = s.reply(wire.Attached{Command: c.info(), Offset: offset})
	for frames := []byte(nil); err == nil; {
		var exit *wire.Exit
		if frames, offset, exit, err = c.log.next(ctx, r, offset, frames[:0]); err != nil {
			break
		}
		if exit != nil {
			payload, err := json.Marshal(exit)
			return errors.Join(err, s.WriteFrames(wire.AppendFrame(frames, wire.KindReply, payload)))
		}
		err = s.WriteFrames(frames)
	}
	// The host has detached, or this connection is dead.
	_ = s.Write(wire.KindEnd, nil)
	return s.raw.Close()
}

// readAcks moves a reader along until the host's last frame.
func readAcks(s *session, log *outputLog, r *reader) {
	for {
		kind, payload, err := s.Read()
		switch {
		case err == nil && kind == wire.KindAck && len(payload) == 8:
			log.ack(r, int64(binary.BigEndian.Uint64(payload)))
		case err == nil && kind == wire.KindEnd:
			log.detach(r)
			return
		default:
			log.abandon(r)
			s.raw.Close()
			return
		}
	}
}
