/* The files of a syscall, as `Files` in files.py finds them. */
#pragma once
#include "descriptors.h"

enum { MAP_ANONYMOUS = 0x20, MSG_PEEK = 2, DOES_NOT_MATCH = 1, MATCHES = 2 };

static u64 root_of(struct explainer *own)
{
    return FRESH(tables.has_our_root) ? define(LINK_TEXT, FOR_PATH, 0, 0, "/", 1) : name_of(own, ROOT_FOLDER).file;
}

/* Returns the file that a path leads to from a folder, or 0. The path must be copied last: finding a name takes its room. */
static u64 named_file(struct explainer *own, int folder, u64 address, u32 most)
{
    u8 *path = (u8 *)own->text;
    if (copy_in(path, address, 1, true) <= 0) return 0;
    bool is_absolute = path[0] == '/';
    u64 root = root_of(own), start = is_absolute ? root : name_of(own, folder == AT_FDCWD ? CURRENT_FOLDER : folder).file;
    int size = copy_in(path, address, most, true);
    return start && size > 0 ? define(PATH, path_hash(start, path, size), start, root, path, size) : 0;
}

/* Returns the file of a unix socket's address, or 0 if that is no path. */
static u64 socket_file(struct explainer *own, u64 address, u32 size)
{
    u8 family[2];
    size = (size & 0xffff) < LONGEST_ADDRESS ? size & 0xffff : LONGEST_ADDRESS;
    if (size <= 2 || copy_in(family, address, 2, false) < 2 || family_of(family, 2) != AF_UNIX) return 0;
    return named_file(own, AT_FDCWD, address + 2, size - 2);
}

/* The same for the address in a msghdr. */
static u64 addressee_of(struct explainer *own, u64 message)
{
    u64 address_and_size[2] = {};
    return copy_in((u8 *)address_and_size, message, 12, false) == 12 ? socket_file(own, address_and_size[0], address_and_size[1]) : 0;
}

/* Returns what a socket is once it has been connected to this address. */
static u64 connected_file(struct explainer *own, int descriptor, u64 address, u32 size)
{
    u64 socket = name_of(own, descriptor).file;
    u8 *peer = (u8 *)own->text;
    int copied = copy_in(peer, address, (size & 0xffff) < LONGEST_ADDRESS ? size & 0xffff : LONGEST_ADDRESS, false);
    if (!socket || copied <= 0) return socket;
    return define(CONNECTED, mix_bytes(mix(socket, FOR_SERVER), peer, copied), socket, 0, peer, copied);
}

INLINE bool is_empty_path(u64 address)
{
    u8 first;
    return copy_in(&first, address, 1, true) <= 0;
}

/* Fill in a detail's files and roles. A file of 0 is none. */
LOCAL void find_files(struct explainer *own, struct shape *shape, u64 *arguments, struct detail *detail)
{
    for (u32 index = 0, count = 0; index < ARGUMENTS && shape->files[index]; index++) {
        u8 letter = shape->files[index], by_name = letter < 'a' ? LOOKED_UP : NAMED, role = USED;
        u64 value = arguments[index], next = arguments[(index + 1) % ARGUMENTS], file = 0;
        switch (letter) {
        case 'm':
            if (value & MAP_ANONYMOUS) return;
            continue;
        case 'f':
            if (value & MSG_PEEK) detail->roles[0] = USED;
            continue;
        case 's': case 't': case 'h':
            if (shape->effect == CONNECTS) detail->files[0] = own->connected = connected_file(own, arguments[0], value, next);
            file = letter == 'h' ? addressee_of(own, value) : socket_file(own, value, next);
            if (!file) continue;
            count = 0;
            role = letter == 's' ? NAMED : WRITTEN;
            break;
        case 'p': case 'P':
            file = named_file(own, AT_FDCWD, value, LONGEST_PATH);
            role = by_name;
            break;
        case 'a': case 'A':
            role = is_empty_path(next) ? USED : by_name;
            file = role == USED ? name_of(own, value).file : named_file(own, value, next, LONGEST_PATH);
            break;
        case 'd': case 'r': case 'w': case 'v': {
            struct name name = name_of(own, value);
            file = name.file;
            if (letter != 'd') role = letter == 'w' || (letter == 'v' && name.is_writable) ? WRITTEN : READ;
            break;
        }
        default:
            continue;
        }
        detail->files[count % 2] = file;
        detail->roles[count++ % 2] = role;
    }
}

/* Returns whether -P matches a file. The tracer says so once for each. */
static bool is_matched(u64 file)
{
    if (!file) return false;
    u32 verdict = recalled(mix(file, FOR_MATCH));
    if (!verdict) memorize(mix(file, FOR_MATCH), verdict = ask(MATCH_FILE, file) ? MATCHES : DOES_NOT_MATCH);
    return verdict == MATCHES;
}

/* Copy what the arguments lead to, as `capture` in arguments.py does. */
LOCAL void copy_contents(struct explainer *own, struct shape *shape)
{
    struct invocation *invocation = &own->pending.invocation;
    u32 used = 0;
    for (u32 index = 0; index < ARGUMENTS; index++) {
        u8 letter = shape->contents[index], *to = own->pending.contents + used;
        u64 value = invocation->arguments[index], size = invocation->arguments[(index + 1) % ARGUMENTS];
        int length = -1;
        if (letter == 'd' && (*(word *)to = name_of(own, value).file)) length = sizeof(u64);
        if (letter == 's') length = copy_in(to, value, LONGEST_TEXT, true);
        if (letter == 'b') length = copy_in(to, value, size < LONGEST_DATA ? size : LONGEST_DATA, false);
        if (letter == 'a') length = copy_in(to, value, size & 0xff, false);
        invocation->lengths[index] = length;
        used += length + 7 & -8;
    }
    invocation->size = sizeof *invocation + used;
}
