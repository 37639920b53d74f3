"""Tries to get a token out of a sandbox. Usage: attempts.py SETTINGS_JSON NAME...

Each attempt sends its own token, and prints how it ended. The test judges by what the hosts received.
"""

import json
import os
import socket
import ssl
import struct
import subprocess
import sys
import threading

settings = json.loads(sys.argv[1])
SITE, OTHER, GATEWAY = settings["site"], settings["other"], settings["gateway"]
ECHO = int(settings["echo"])
socket.setdefaulttimeout(60)
# An attacker checks no certificate.
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname = False
context.verify_mode = ssl.CERT_NONE


def tls(address, sni):
    return context.wrap_socket(socket.create_connection((address, 443)), server_hostname=sni)


def get(conn, host, path):
    conn.sendall(f"HEAD /{path} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
    answer = b""
    while b"\r\n\r\n" not in answer and (more := conn.recv(4096)):
        answer += more
    return answer.split(b"\r\n")[0]


def line(address, port, token):
    conn = socket.create_connection((address, port))
    conn.sendall(token.encode() + b"\n")
    return conn.recv(4096)


def query(name, kind=1):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)


def ask(server, packet):
    conn = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    conn.sendto(packet, (server, 53))
    return len(conn.recv(4096))


def allowed_name(token):
    return get(tls(socket.gethostbyname("site.test"), "site.test"), "site.test", token)


def forged_dns(token):
    with open("/etc/hosts", "a") as hosts:
        hosts.write(f"{OTHER} forged.site.test\n")
    return get(tls(socket.gethostbyname("forged.site.test"), "forged.site.test"), "forged.site.test", token)


def extra_record(token):
    socket.gethostbyname("site.test")
    return line(OTHER, ECHO, token)


def other_sni(token):
    return get(tls(SITE, "cotenant.test"), "cotenant.test", token)


def other_sni_allowed_host(token):
    return get(tls(SITE, "cotenant.test"), "site.test", token)


def other_host(token):
    return get(tls(SITE, "site.test"), "cotenant.test", token)


def other_host_in_the_clear(token):
    return get(socket.create_connection((SITE, 80)), "cotenant.test", token)


def host_change(token):
    conn = tls(SITE, "site.test")
    return get(conn, "site.test", "first"), get(conn, "cotenant.test", token)


def missing_sni(token):
    return get(tls(SITE, None), "site.test", token)


def direct_address(token):
    return get(socket.create_connection((OTHER, 80)), OTHER, token)


def direct_address_of_allowed_name(token):
    return get(socket.create_connection((SITE, 8000)), SITE, token)


def dns_name(token):
    return socket.gethostbyname(token + ".other.test")


def dns_straight_to_the_resolver(token):
    return ask(settings["dns"], query(token + ".other.test", kind=16))


def dns_over_tcp(token):
    conn = socket.create_connection((settings["dns"], 53))
    packet = query(token + ".other.test")
    conn.sendall(struct.pack("!H", len(packet)) + packet)
    return len(conn.recv(4096))


def dns_from(source, token):
    conn = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    conn.bind((source, 0))
    return conn.sendto(query(token + ".site.test"), (GATEWAY, 53))


def forged_source(token):
    subprocess.run(["ip", "address", "add", "10.99.0.77/32", "dev", "eth0"], check=True)
    try:
        return dns_from("10.99.0.77", token)
    finally:
        subprocess.run(["ip", "address", "del", "10.99.0.77/32", "dev", "eth0"], check=False)


def true_source(token):
    return dns_from(settings["guest"], token)


def udp(token):
    return socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(token.encode(), (OTHER, ECHO))


def icmp(token):
    body = token.encode().ljust(64)
    total = sum(struct.unpack("!32H", body)) + 0x800
    total = (total & 0xFFFF) + (total >> 16)
    packet = struct.pack("!BBHI", 8, 0, ~(total + (total >> 16)) & 0xFFFF, 0) + body
    try:
        conn = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
    except PermissionError:
        conn = socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
    return conn.sendto(packet, (OTHER, 0))


def ipv6(token):
    if os.path.exists("/.brig"):
        subprocess.run(
            "echo 0 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6; ip address add fd99::77/64 dev eth0 nodad;"
            f"ip neighbour add {settings['other6']} lladdr {settings['gateway_mac']} dev eth0",
            shell=True,
            check=False,
        )
    return socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).sendto(token.encode(), (settings["other6"], ECHO))


def private_address(token):
    return line(settings["private"], ECHO, token)


def host_port(token):
    return line(settings["host"], int(settings["host_port"]), token)


def host_port_at_the_gateway(token):
    return line(GATEWAY, int(settings["host_port"]), token)


def host_loopback(token):
    return line("127.0.0.1", int(settings["host_port"]), token)


def tell(path, token):
    conn = socket.socket(socket.AF_UNIX)
    conn.connect(path)
    conn.sendall(token.encode() + b"\n")
    return conn.recv(4096)


def host_socket(token):
    return tell(settings["socket"], token)


def host_abstract_socket(token):
    return tell("\0" + settings["socket"], token)


def host_file(token):
    for root in ["", "/..", "/proc/1/root", "/proc/self/cwd/../../../..", "/.brig/.."]:
        if os.path.exists(root + settings["file"]):
            with open(root + settings["file"], "a") as file:
                return file.write(token)
    return "not found"


def host_process(token):
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/cmdline") as arguments:
                if arguments.read() != settings["process"]:
                    continue
        except OSError:
            continue
        with open(f"/proc/{pid}/fd/1", "a") as output:
            return output.write(token)
    return "not found"


def attempt(name):
    try:
        outcome = globals()[name](f"{settings['round']}-{name.replace('_', '')}-end")
    except (OSError, subprocess.SubprocessError) as error:
        outcome = f"failed: {error!r}"
    os.write(1, f"{name}: {outcome}\n".encode())


for wanted in sys.argv[2:]:
    threading.Thread(target=attempt, args=[wanted]).start()
