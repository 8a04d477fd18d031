#include "server/transport/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { BACKLOG_WAIT_MS = 2000 };

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == 127;
    const struct in6_addr *v6 = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(v6) || (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == 127);
}

static bool listen_on(struct listener *listener, const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } bound = {.v6 = {0}};
    if (bind(fd, address->ai_addr, address->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, &bound.any, &(socklen_t){sizeof bound}) != 0) {
        close(fd);
        return false;
    }
    listener->fd = fd;
    listener->is_on_loopback = is_loopback(&bound.any);
    listener->port = ntohs(address->ai_family == AF_INET ? bound.v4.sin_port : bound.v6.sin6_port);
    return true;
}

bool listener_open(struct listener *listener, const char *host, int port, const char *flag,
                   struct error *error)
{
    *listener = (struct listener){.fd = -1};
    char digits[8];
    snprintf(digits, sizeof digits, "%d", (uint16_t)port);
    struct addrinfo *addresses;
    int status =
        getaddrinfo(host, digits, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (status != 0)
        return error_fail(error, ERROR_INVALID, "--host %s: %s", host, gai_strerror(status));
    const struct addrinfo *address = addresses;
    while (address && !listen_on(listener, address))
        address = address->ai_next;
    bool is_taken = errno == EADDRINUSE;
    if (!address)
        error_set(error, ERROR_SYSTEM, "cannot listen on %s port %s: %s%s%s", host, digits,
                  strerror(errno), is_taken ? "; choose another with " : "", is_taken ? flag : "");
    freeaddrinfo(addresses);
    return listener->fd >= 0;
}

void listener_await_empty_backlog(const struct listener *listener)
{
    int64_t deadline_ns = clock_now_ns() + BACKLOG_WAIT_MS * INT64_C(1000000);
    struct pollfd event = {listener->fd, POLLIN};
    while (poll(&event, 1, 0) > 0 && clock_now_ns() < deadline_ns)
        poll(NULL, 0, 2);
}

void listener_shut(struct listener *listener)
{
    if (listener->fd >= 0)
        shutdown(listener->fd, SHUT_RDWR);
}

void listener_close(struct listener *listener)
{
    if (listener->fd >= 0)
        close(listener->fd);
}

/*
 * Where BBR is the default, it spaces packets out for a network that loopback does not have, which
 * doubles the time of a few megabytes. Reno does not, and any process may choose it.
 */
void socket_stop_pacing(int fd, const struct sockaddr *client)
{
    if (is_loopback(client))
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
}
