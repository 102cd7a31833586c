# `cmake --install` and `cpack`. The chat page and the GPU kernels are inside the binary.
include(GNUInstallDirs)

install(TARGETS windlass)
install(DIRECTORY configs/presets configs/shapes configs/grafana DESTINATION ${CMAKE_INSTALL_DATADIR}/windlass)
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Windlass project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Server for language and vision-language models, on CPUs and GPUs")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS ffmpeg)
include(CPack)
