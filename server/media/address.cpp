#include "server/media/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

namespace windlass {
namespace {

constexpr int kIpv4Offset = 12;

struct Network {
  const char* first;
  int bits;

  bool holds(const Address& address) const {
    const Address base = *parse_address(first);
    const int prefix = std::strchr(first, ':') == nullptr ? 8 * kIpv4Offset + bits : bits;
    for (int bit = 0; bit < prefix; ++bit) {
      if (((base[bit / 8] ^ address[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
    }
    return true;
  }
};

constexpr Network kIpv4{"0.0.0.0", 0};
constexpr Network kNat64{"64:ff9b::", 96};
constexpr Network kGlobalIpv6{"2000::", 3};
// The last two are tunnels, which may lead to any IPv4 address.
constexpr std::array<Network, 12> kNotPublic{{{"0.0.0.0", 8},
                                              {"10.0.0.0", 8},
                                              {"100.64.0.0", 10},
                                              {"127.0.0.0", 8},
                                              {"169.254.0.0", 16},
                                              {"172.16.0.0", 12},
                                              {"192.0.0.0", 24},
                                              {"192.168.0.0", 16},
                                              {"198.18.0.0", 15},
                                              {"224.0.0.0", 3},
                                              {"2001::", 32},
                                              {"2002::", 16}}};

Address map_ipv4(const void* four_bytes) {
  Address address{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  std::memcpy(&address[kIpv4Offset], four_bytes, sizeof(in_addr));
  return address;
}

}  // namespace

std::optional<Address> parse_address(std::string host) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  Address address{};
  if (inet_pton(AF_INET, host.c_str(), address.data()) == 1) return map_ipv4(address.data());
  if (inet_pton(AF_INET6, host.c_str(), address.data()) == 1) return address;
  return std::nullopt;
}

Address address_of(const sockaddr& socket_address) {
  if (socket_address.sa_family == AF_INET) {
    return map_ipv4(&reinterpret_cast<const sockaddr_in&>(socket_address).sin_addr);
  }
  Address address{};
  std::memcpy(address.data(), &reinterpret_cast<const sockaddr_in6&>(socket_address).sin6_addr, address.size());
  return address;
}

bool is_public(const Address& address) {
  if (kNat64.holds(address)) return is_public(map_ipv4(&address[kIpv4Offset]));
  return (kIpv4.holds(address) || kGlobalIpv6.holds(address)) &&
         std::ranges::none_of(kNotPublic, [&](const Network& network) { return network.holds(address); });
}

}  // namespace windlass
