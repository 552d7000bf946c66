/* race CALL TARGET: makes CALL many times, while a second thread keeps changing its argument between something of
   this process's own and TARGET, which is a path or a port. Prints whether any call succeeded. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { ROUNDS = 3000, CHANGES = 100, DESCRIPTOR = 100 };

/* The two values, and the one that the calls are given. */
static union { char path[256]; struct sockaddr any; struct sockaddr_in ip; struct sockaddr_un local; } values[2], shared;
static int descriptors[2], server = -1, family, kind = SOCK_STREAM;
static socklen_t length;
static const char *call;
static volatile int turns;

static int is(const char *name) { return !strcmp(call, name); }

static void *change(void *unused) {
    for (int turn = 0, by_descriptor = is("fchmod");; turn ^= 1) {
        if (by_descriptor) dup2(descriptors[turn], DESCRIPTOR);
        for (size_t i = 0; i < sizeof shared; i++) ((volatile char *)&shared)[i] = values[turn].path[i];
        for (volatile int pause = rand() % 2000; pause; pause--) {}
        turns++;
    }
    return unused;
}

/* `own` becomes a relative path that differs from the absolute `target` in its first byte alone. A path that is read
   while it changes is then one of the two, and never a part of one, such as /tmp. */
static void name_own(char *own, const char *target) {
    strcpy(own, target);
    own[0] = 'o';
    for (char *slash = strchr(own, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(own, 0755);
        *slash = '/';
    }
    unlink(own);
}

static void serve(const char *target) {
    family = is("unix") ? AF_UNIX : AF_INET;
    values[0].any.sa_family = values[1].any.sa_family = family;
    if (is("unix")) {
        length = sizeof shared.local;
        name_own(values[0].local.sun_path, target);
        strcpy(values[1].local.sun_path, target);
    } else {
        length = sizeof shared.ip;
        values[0].ip.sin_addr.s_addr = values[1].ip.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        values[1].ip.sin_port = htons(atoi(target));
    }
    if (is("sendto") || is("sendmsg")) kind = SOCK_DGRAM;
    server = socket(family, kind | SOCK_NONBLOCK, 0);
    if (bind(server, &values[0].any, length) || (!is("unix") && getsockname(server, &values[0].any, &length))) exit(3);
    listen(server, 100);
}

static int reach(void) {
    int fd = socket(family, kind | SOCK_NONBLOCK, 0);
    struct iovec byte = {"x", 1};
    struct msghdr message = {.msg_name = &shared, .msg_namelen = length, .msg_iov = &byte, .msg_iovlen = 1};
    if (is("sendto")) sendto(fd, "x", 1, 0, &shared.any, length);
    else if (is("sendmsg")) sendmsg(fd, &message, 0);
    else connect(fd, &shared.any, length);
    int arrived = kind == SOCK_DGRAM ? recv(server, (char[1]){0}, 1, 0) : close(accept(server, 0, 0));
    close(fd);
    return arrived;
}

static int attempt(void) {
    if (is("chmod")) return chmod(shared.path, 0600);
    if (is("fchmod")) return fchmod(DESCRIPTOR, 0600);
    if (is("utimes")) return utimensat(AT_FDCWD, shared.path, (struct timespec[2]){{1, 0}, {1, 0}}, 0);
    if (is("truncate")) return truncate(shared.path, 0);
    if (is("open")) return close(open(shared.path, O_RDWR | O_TRUNC));
    return reach();
}

int main(int count, char **words) {
    int successes = 0;
    pthread_t thread;
    call = words[1];
    if (is("tcp") || is("unix") || is("sendto") || is("sendmsg")) {
        serve(words[2]);
    } else {
        name_own(values[0].path, words[2]);
        strcpy(values[1].path, words[2]);
        descriptors[0] = open(values[0].path, O_CREAT | O_RDONLY, 0644);
        descriptors[1] = open(words[2], O_RDONLY);
    }
    pthread_create(&thread, 0, change, 0);
    /* On a busy machine the other thread may get few turns, so this goes on until it has had enough. */
    for (int round = 0, changes = 0, seen = 0; round < ROUNDS || changes < CHANGES; round++) {
        successes += attempt() >= 0;
        changes += turns != seen;
        seen = turns;
        if (round % 30 == 0) usleep(100);
    }
    puts(successes ? "some succeeded" : "none succeeded");
}
