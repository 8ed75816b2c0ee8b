/* What each descriptor is. A name is found when it is first needed, and dropped by any syscall that may change it. */
#pragma once
#include "walk.h"

enum { F_GETFL = 3, O_ACCMODE = 3, AF_UNIX = 1, AF_INET = 2, AF_INET6 = 10, SOL_SOCKET = 1, SO_PEERNAME = 28, SO_ACCEPTCONN = 30 };
/* A name that expires holds for this many bits of nanoseconds at most, which is 134 ms. */
enum { LIFETIME_BITS = 27 };

INLINE u64 mix_bytes(u64 hash, u8 *bytes, u32 size)
{
    for (u32 at = 0; at < size; at++) hash = mix(hash, bytes[at] + 1);
    return hash;
}

/* Hash a path from a folder on, so that its spelling, and where it starts from, make no difference. */
static u64 path_hash(u64 hash, u8 *path, u32 size)
{
    for (u32 start = 0, end = 0; start < size; start = ++end) {
        while (end < size && path[end] != '/') end++;
        if (end - start > (path[start] == '.')) hash = mix_bytes(mix(hash, '/' << 8), path + start, end - start);
    }
    return hash;
}

INLINE u32 family_of(u8 *address, u32 size) { return size < 2 ? 0 : address[0] | address[1] << 8; }
INLINE bool is_internet(u32 family) { return family == AF_INET || family == AF_INET6; }

/* Returns how much of the buffer a syscall has filled in. */
static u32 socket_address(u32 number, int descriptor, u8 *buffer)
{
    u32 size = LONGEST_ADDRESS;
    if (agent_syscall(descriptor, (u64)buffer, (u64)&size, 0, number)) return 0;
    return size < LONGEST_ADDRESS ? size : LONGEST_ADDRESS;
}

INLINE bool socket_option(int descriptor, u32 option, void *buffer, u32 size)
{
    return !agent_long_syscall(descriptor, SOL_SOCKET, option, (u64)buffer, (u64)&size, SYS_GETSOCKOPT);
}

INLINE u64 listener_key(struct socket *socket) { return mix_bytes(FOR_LISTENER, socket->local, socket->local_size); }
INLINE u64 server_key(struct socket *socket) { return mix_bytes(FOR_SERVER, socket->peer, socket->peer_size); }

/* Do as `Sockets` in sockets.py. Returns false at a new listener or server, since only the tracer can tell those apart. */
static bool look_at_socket(struct explainer *own, int descriptor, struct socket *socket)
{
    if (agent_syscall(descriptor, (u64)own->text, 0, 0, SYS_FSTAT)) return false;
    socket->inode = own->text[STAT_INODE];
    bool has_port = is_internet(family_of(socket->local, socket->local_size));
    if (has_port)
        socket->peer_size = socket_option(descriptor, SO_PEERNAME, socket->peer, socket->local_size) ? socket->local_size : 0;
    else
        socket->peer_size = socket_address(SYS_GETPEERNAME, descriptor, socket->peer);
    if (!socket->peer_size) return socket_option(descriptor, SO_ACCEPTCONN, &socket->is_served, sizeof socket->is_served);
    socket->is_served = has_port ? recalled(listener_key(socket)) : socket->local_size > 2 && socket->peer_size <= 2;
    return !has_port || socket->is_served || recalled(server_key(socket));
}

static s64 read_own_link(struct explainer *own, int descriptor)
{
    char path[40] = "/proc/thread-self/cwd", *end = path + sizeof "/proc/thread-self/fd/" - 1;
    if (descriptor != CURRENT_FOLDER) {
        end[-3] = 'f';
        end[-2] = 'd';
        end[-1] = '/';
        for (u32 rest = descriptor; rest >= 10; rest /= 10) end++;
        for (u32 rest = descriptor; end[0] != '/'; rest /= 10) *end-- = '0' + rest % 10;
    }
    return agent_syscall(AT_FDCWD, (u64)path, (u64)own->text, LONGEST_PATH, SYS_READLINKAT);
}

/* Fill the facts in with syscalls, none of which goes near the file itself. Returns false if the tracer must do it. */
static bool look_at(struct explainer *own, int descriptor, struct facts *facts)
{
    if (!region.may_call || descriptor == ROOT_FOLDER) return false;
    if (descriptor != CURRENT_FOLDER) {
        s64 flags = agent_syscall(descriptor, F_GETFL, 0, 0, SYS_FCNTL);
        if (flags < 0) return true;
        facts->is_writable = flags & O_ACCMODE;
        facts->socket.local_size = socket_address(SYS_GETSOCKNAME, descriptor, facts->socket.local);
        if (facts->socket.local_size) return look_at_socket(own, descriptor, &facts->socket);
    }
    s64 size = FRESH(tables.has_our_root) ? read_own_link(own, descriptor) : -1;
    facts->link_size = size > 0 ? size : 0;
    return size > 0;
}

INLINE bool is_out_of_names(void) { return FRESH(tables.named_sockets) >= tables.most_sockets; }

static u64 define_socket(struct socket *socket)
{
    if (socket->inode && !recalled(mix(FOR_OWN_NAME, socket->inode))) {
        if (is_out_of_names()) {
            socket->inode = 0;
        } else {
            __sync_fetch_and_add(&tables.named_sockets, 1);
            memorize(mix(FOR_OWN_NAME, socket->inode), 1);
        }
    }
    if (!socket->is_served || socket->local_size > LONGEST_ADDRESS) socket->local_size = 0;
    if ((socket->is_served && !socket->inode) || socket->peer_size > LONGEST_ADDRESS) socket->peer_size = 0;
    u64 hash = mix(mix(listener_key(socket), server_key(socket)), socket->inode);
    return define(SOCKET, hash, 0, 0, socket, sizeof *socket);
}

RARE struct name find_name(struct explainer *own, int descriptor)
{
    struct facts *facts = &own->facts;
    struct socket *socket = &facts->socket;
    facts->link_size = facts->is_writable = socket->inode = socket->is_served = socket->local_size = socket->peer_size = 0;
    bool is_own_finding = look_at(own, descriptor, facts);
    if (!is_own_finding && !ask(DESCRIBE, descriptor)) return (struct name){};
    if (!is_own_finding && socket->peer_size && socket->local_size <= LONGEST_ADDRESS && socket->peer_size <= LONGEST_ADDRESS)
        memorize(socket->is_served ? listener_key(socket) : server_key(socket), 1);
    if (socket->inode) return (struct name){0, define_socket(socket)};
    u8 *link = (u8 *)own->text;
    u32 size = facts->link_size % (LONGEST_PATH + 1);
    if (!size) return (struct name){};
    u64 hash = path_hash(link[0] == '/' ? FOR_PATH : FOR_OTHER_LINK, link, size);
    return (struct name){0, define(LINK_TEXT, hash, 0, 0, link, size), is_own_finding && link[0] == '/', facts->is_writable};
}

INLINE struct descriptor *slot_of(u32 descriptor) { return &tables.descriptors[descriptor % MOST_DESCRIPTORS]; }

/* Returns a hash of all that a remembered name depends on, or 0 if none can be relied on just now.
 * A vfork child counts in its parent's region, but has descriptors of its own. */
INLINE u64 circumstances(struct explainer *own, u32 descriptor)
{
    u64 changes = FRESH(slot_of(descriptor)->changes), all_changes = FRESH(tables.changes);
    if ((changes | all_changes) & UNDER_WAY || FRESH(tables.closes_unseen) || FRESH(tables.has_gap)) return 0;
    u64 owner = FRESH(tables.is_unshared) ? own->tid : own->pid;
    return definition_key(mix(mix(mix(1, owner << 32 | descriptor), changes), all_changes));
}

INLINE u64 check_of(struct name name, u64 circumstances)
{
    u64 period = name.expires ? host_quick_now() >> LIFETIME_BITS : 0;
    return mix(mix(circumstances, name.file), period << 1 | !!name.is_writable);
}

INLINE struct name read_name(volatile struct name *kept) { return (struct name){kept->check, kept->file, kept->expires, kept->is_writable}; }
INLINE bool holds(struct name name, u64 circumstances) { return circumstances && name.check == check_of(name, circumstances); }

static void keep_name(struct name *place, struct name name, u64 circumstances)
{
    name.check = check_of(name, circumstances);
    if (circumstances && name.file) *place = name;
}

/* The name's file is 0 if the descriptor is not open. */
static struct name name_of(struct explainer *own, int descriptor)
{
    if (descriptor < 0) return (struct name){};
    if (!region.explains) return find_name(own, descriptor); /* Most syscalls that could change it go unseen. */
    u64 now = circumstances(own, descriptor);
    struct name name = read_name(&slot_of(descriptor)->name);
    if (!holds(name, now)) keep_name(&slot_of(descriptor)->name, name = find_name(own, descriptor), now);
    return name;
}

INLINE void set_name(struct explainer *own, int descriptor, struct name name)
{
    keep_name(&slot_of(descriptor)->name, name, circumstances(own, descriptor));
}

/* Returns the file that an open has made of a path. A path with no link in it is the file's name, and needs no second look. */
static u64 opened_file(struct explainer *own, int descriptor, u64 path, u32 flags, bool has_flags)
{
    bool expires = region.may_call && FRESH(tables.has_our_root);
    u64 key = check_of((struct name){0, path, expires}, definition_key(mix(FRESH(tables.changes), flags)));
    if (has_flags && recalled(key)) {
        set_name(own, descriptor, (struct name){0, path, expires, flags & O_ACCMODE});
        return path;
    }
    u64 file = name_of(own, descriptor).file;
    if (has_flags && file == path) memorize(key, 1);
    return file;
}
