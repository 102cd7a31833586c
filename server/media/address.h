// IP addresses, as far as deciding whether a request may reach them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

struct sockaddr;

namespace windlass {

// IPv6, or IPv4 mapped into it.
using Address = std::array<std::uint8_t, 16>;

// Empty if `host` is a name. IPv6 may be in brackets.
std::optional<Address> parse_address(std::string host);
Address address_of(const sockaddr& socket_address);

// False for this machine, private and link-local networks, and whatever else the internet does not route.
bool is_public(const Address& address);

}  // namespace windlass
