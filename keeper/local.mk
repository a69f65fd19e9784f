libkeysluice_a_SOURCES += \
	cli/context.h \
	keeper/channel.h \
	keeper/config.h \
	keeper/context.h \
	keeper/home.h \
	keeper/keeper.h \
	keeper/messages.h \
	keeper/notify.h \
	keeper/settings.h \
	proxy/confine.h
