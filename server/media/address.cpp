#include "server/media/address.h"

#include <netinet/in.h>

#include <algorithm>
#include <boost/asio/ip/address.hpp>
#include <boost/asio/ip/network_v4.hpp>
#include <boost/asio/ip/network_v6.hpp>
#include <cstring>

namespace windlass {
namespace {

namespace ip = boost::asio::ip;

template <class Network, class IpAddress>
bool holds(const Network& network, const IpAddress& address) {
  return Network(address, network.prefix_length()).canonical() == network;
}

bool is_public_ipv4(const ip::address_v4& address) {
  constexpr std::array kNotPublic{"0.0.0.0/8",     "10.0.0.0/8",   "100.64.0.0/10",  "127.0.0.0/8",   "169.254.0.0/16",
                                  "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3"};
  return std::ranges::none_of(kNotPublic,
                              [&](const char* range) { return holds(ip::make_network_v4(range), address); });
}

Address bytes_of(const ip::address& address) {
  return (address.is_v4() ? ip::make_address_v6(ip::v4_mapped, address.to_v4()) : address.to_v6()).to_bytes();
}

}  // namespace

std::optional<Address> parse_address(std::string host) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  boost::system::error_code is_a_name;
  const ip::address address = ip::make_address(host, is_a_name);
  return is_a_name ? std::nullopt : std::optional(bytes_of(address));
}

Address address_of(const sockaddr& socket_address) {
  if (socket_address.sa_family == AF_INET) {
    return bytes_of(ip::address_v4(ntohl(reinterpret_cast<const sockaddr_in&>(socket_address).sin_addr.s_addr)));
  }
  Address address{};
  std::memcpy(address.data(), &reinterpret_cast<const sockaddr_in6&>(socket_address).sin6_addr, address.size());
  return address;
}

bool is_public(const Address& address) {
  const auto is_in = [&](const char* range) { return holds(ip::make_network_v6(range), ip::address_v6(address)); };
  const bool ends_in_ipv4 = is_in("::ffff:0:0/96") || is_in("64:ff9b::/96");
  if (ends_in_ipv4) return is_public_ipv4(ip::address_v4({address[12], address[13], address[14], address[15]}));
  const bool is_tunnel = is_in("2001::/32") || is_in("2002::/16");  // which may lead to any IPv4 address
  return is_in("2000::/3") && !is_tunnel;
}

}  // namespace windlass
