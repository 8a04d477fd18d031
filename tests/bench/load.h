/* What the load generators share. */
#ifndef INFERD_TESTS_BENCH_LOAD_H
#define INFERD_TESTS_BENCH_LOAD_H

#include "engine/base/clock.h"
#include "engine/base/span.h"

#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_EVENTS = 256, PATIENCE_S = 60 };

struct record {
    int64_t start_ns; /* when it was due, on CLOCK_MONOTONIC */
    int64_t end_ns;
    int32_t status;  /* 0 if the connection broke, or none was free */
    int32_t version; /* the reply's model_version */
    char tail[8];    /* the reply's last bytes */
};

static struct span load_requests, load_rest;

/* Each follows its length, as a uint32_t. */
static inline void load_read_requests(void)
{
    struct stat status;
    char *bytes = fstat(STDIN_FILENO, &status) == 0 ? malloc(status.st_size) : NULL;
    if (!bytes || fread(bytes, status.st_size, 1, stdin) != 1)
        errx(1, "standard input must be a file of requests");
    load_requests = (struct span){bytes, status.st_size};
}

static inline struct span load_next_request(void)
{
    uint32_t size;
    load_rest = load_rest.size ? load_rest : load_requests;
    memcpy(&size, load_rest.data, sizeof size);
    struct span request = {load_rest.data + sizeof size, size};
    load_rest = span_after(load_rest, sizeof size + size);
    return request;
}

static inline int load_connect(int port, int poller, uint32_t events, void *tag)
{
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) != 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0 ||
        epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){events, {tag}}) != 0)
        err(1, "cannot connect");
    return fd;
}

#endif
