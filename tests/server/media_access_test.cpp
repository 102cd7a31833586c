// These judge addresses as text; nothing is connected to.
#include <gtest/gtest.h>

#include "server/media/access.h"

namespace windlass {
namespace {

bool admits(const std::string& domain, const std::string& url) {
  return MediaAccess({domain}, "").admits(parse_url(url).value());
}

TEST(Address, OnlyWhatTheInternetRoutesIsPublic) {
  for (const char* text :
       {"0.0.0.0", "10.255.0.1", "100.64.0.1", "127.9.9.9", "169.254.1.1", "172.16.0.1", "172.31.255.255",
        "192.168.1.1", "224.0.0.1", "255.255.255.255", "::", "[::1]", "fe80::1", "fd00::1", "ff02::1",
        "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::"}) {
    EXPECT_FALSE(is_public(parse_address(text).value())) << text;
  }
  for (const char* text : {"11.0.0.0", "100.128.0.0", "172.15.255.255", "172.32.0.0", "203.0.113.1", "2001:db8::1",
                           "::ffff:203.0.113.1", "64:ff9b::203.0.113.1"}) {
    EXPECT_TRUE(is_public(parse_address(text).value())) << text;
  }
}

TEST(MediaAccess, ADomainMayBeWrittenAsPeoplePasteIt) {
  for (const char* domain : {"a.example", "A.Example.", "https://a.example/", "a.example:443", "*.example", "*"}) {
    EXPECT_TRUE(admits(domain, "HTTPS://A.example./my cat.png?x=1")) << domain;
  }
  EXPECT_TRUE(admits("fd00::1", "http://[fd00::1]/cat.png"));
  for (const char* domain : {"a.example/images", "a.*.example", "me@a.example", "a.example b.example", "a.example:x"}) {
    EXPECT_THROW(MediaAccess({domain}, ""), std::invalid_argument) << domain;
  }
}

TEST(MediaAccess, AHostThatOnlyResemblesADomainIsRefused) {
  for (const char* url :
       {"http://ba.example/", "http://b.a.example/", "http://a.example.b.example/", "http://a.example@b.example/",
        "http://b.example/a.example", "http://b.example#@a.example", "ftp://a.example/"}) {
    EXPECT_FALSE(admits("a.example", url)) << url;
  }
  EXPECT_FALSE(admits("*.a.example", "http://ba.example/"));
  EXPECT_FALSE(admits("a.example:8000", "http://a.example/"));
  EXPECT_FALSE(admits("", "http://a.example/"));
}

TEST(MediaAccess, APrivateAddressNeedsItsOwnEntryAndPort) {
  const MediaAccess access({"*", "10.0.0.5:9000"}, "");
  EXPECT_TRUE(access.admits(*parse_address("10.0.0.5"), "9000"));
  EXPECT_FALSE(access.admits(*parse_address("10.0.0.5"), "9001"));
  EXPECT_FALSE(access.admits(*parse_address("10.0.0.6"), "9000"));
  EXPECT_TRUE(access.admits(*parse_address("203.0.113.1"), "80"));
}

}  // namespace
}  // namespace windlass
