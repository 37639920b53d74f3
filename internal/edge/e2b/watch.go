package e2b

import (
	"cmp"
	"context"
	"strings"

	"connectrpc.com/connect"

	"github.com/brig-sandbox/brig/api/envd/filesystempb"
	"github.com/brig-sandbox/brig/internal/guest/agent"
)

// watchRequest is what the streaming and the polling form both ask for.
type watchRequest interface {
	GetPath() string
	GetRecursive() bool
	GetIncludeEntry() bool
	GetAllowNetworkMounts() bool
}

// watchOptions refuses a watch on a volume, unless the caller accepts that it misses what others change.
func watchOptions(ctx context.Context, in watchRequest) (agent.WatchOptions, error) {
	options := agent.WatchOptions{Recursive: in.GetRecursive(), Entries: in.GetIncludeEntry()}
	volumes := callOf(ctx).sandbox.Volumes
	if len(volumes) == 0 || in.GetAllowNetworkMounts() {
		return options, nil
	}
	dir, err := filesOf(ctx).Stat(ctx, in.GetPath())
	for _, mount := range volumes {
		if strings.HasPrefix(cmp.Or(dir.ResolvedPath, dir.Path)+"/", mount.Path+"/") {
			return options, invalid("%s is on the volume %q, where a watch sees only this sandbox's changes", dir.Path, mount.Name).
				WithHint("Set allowNetworkMounts to watch it all the same.")
		}
	}
	return options, err
}

func (filesystemService) WatchDir(ctx context.Context, in *filesystempb.WatchDirRequest, out *connect.ServerStream[filesystempb.WatchDirResponse]) error {
	options, err := watchOptions(ctx, in)
	if err != nil {
		return err
	}
	watcher, err := filesOf(ctx).Watch(ctx, in.Path, options)
	if err != nil {
		return err
	}
	defer watcher.Close()
	keepalive := func() error {
		return out.Send(&filesystempb.WatchDirResponse{Event: &filesystempb.WatchDirResponse_Keepalive{Keepalive: &filesystempb.WatchDirResponse_KeepAlive{}}})
	}
	start := &filesystempb.WatchDirResponse_Start{Start: &filesystempb.WatchDirResponse_StartEvent{}}
	if err := out.Send(&filesystempb.WatchDirResponse{Event: start}); err != nil {
		return err
	}
	for {
		event, err := awaitEvent(ctx, watcher.Next, keepalive)
		if err != nil {
			return err
		}
		change := &filesystempb.WatchDirResponse_Filesystem{Filesystem: fileEvent(event)}
		if err := out.Send(&filesystempb.WatchDirResponse{Event: change}); err != nil {
			return err
		}
	}
}

func (filesystemService) CreateWatcher(ctx context.Context, in *filesystempb.CreateWatcherRequest) (*filesystempb.CreateWatcherResponse, error) {
	options, err := watchOptions(ctx, in)
	if err != nil {
		return nil, err
	}
	id, err := filesOf(ctx).CreateWatcher(ctx, in.Path, options)
	return &filesystempb.CreateWatcherResponse{WatcherId: id}, err
}

func (filesystemService) GetWatcherEvents(ctx context.Context, in *filesystempb.GetWatcherEventsRequest) (*filesystempb.GetWatcherEventsResponse, error) {
	events, err := callOf(ctx).agent.PollWatcher(ctx, in.WatcherId)
	out := &filesystempb.GetWatcherEventsResponse{}
	for _, event := range events {
		out.Events = append(out.Events, fileEvent(event))
	}
	return out, err
}

func (filesystemService) RemoveWatcher(ctx context.Context, in *filesystempb.RemoveWatcherRequest) (*filesystempb.RemoveWatcherResponse, error) {
	return &filesystempb.RemoveWatcherResponse{}, callOf(ctx).agent.RemoveWatcher(ctx, in.WatcherId)
}

var eventTypes = map[agent.FileEventType]filesystempb.EventType{
	agent.FileCreated: filesystempb.EventType_EVENT_TYPE_CREATE,
	agent.FileWritten: filesystempb.EventType_EVENT_TYPE_WRITE,
	agent.FileRemoved: filesystempb.EventType_EVENT_TYPE_REMOVE,
	agent.FileRenamed: filesystempb.EventType_EVENT_TYPE_RENAME,
	agent.FileChmod:   filesystempb.EventType_EVENT_TYPE_CHMOD,
}

func fileEvent(event agent.FileEvent) *filesystempb.FilesystemEvent {
	out := &filesystempb.FilesystemEvent{Name: event.Name, Type: eventTypes[event.Type]}
	if event.Entry != nil {
		out.Entry = entryInfo(*event.Entry)
	}
	return out
}
