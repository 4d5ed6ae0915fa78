# The parts of OpenSSL that the broker uses.

from libc.stdint cimport uint64_t


cdef extern from "<openssl/err.h>" nogil:
    unsigned long ERR_peek_error()
    void ERR_clear_error()
    const char* ERR_reason_error_string(unsigned long error)


cdef extern from "<openssl/bio.h>" nogil:
    ctypedef struct BIO
    ctypedef struct BIO_METHOD
    enum:
        BIO_CTRL_FLUSH
        BIO_TYPE_SOURCE_SINK

    BIO_METHOD* BIO_meth_new(int kind, const char* name)
    int BIO_meth_set_read(BIO_METHOD* method, int (*read)(BIO*, char*, int) noexcept nogil)
    int BIO_meth_set_write(BIO_METHOD* method, int (*write)(BIO*, const char*, int) noexcept nogil)
    int BIO_meth_set_ctrl(BIO_METHOD* method, long (*ctrl)(BIO*, int, long, void*) noexcept nogil)
    BIO* BIO_new(const BIO_METHOD* method)
    void BIO_set_data(BIO* bio, void* data)
    void* BIO_get_data(BIO* bio)
    void BIO_set_init(BIO* bio, int is_ready)
    void BIO_set_retry_read(BIO* bio)


cdef extern from "<openssl/x509v3.h>" nogil:
    ctypedef struct ASN1_OBJECT
    ctypedef struct ASN1_STRING
    ctypedef struct ASN1_TIME
    ctypedef struct GENERAL_NAME
    ctypedef struct GENERAL_NAMES
    ctypedef struct X509
    ctypedef struct X509_NAME
    ctypedef struct X509_NAME_ENTRY
    ctypedef struct X509_PUBKEY
    ctypedef struct X509_VERIFY_PARAM
    ctypedef struct Certificates "STACK_OF(X509)"
    enum:
        GEN_DNS
        GEN_EMAIL
        GEN_URI
        NID_subject_alt_name
        X509_CHECK_FLAG_NEVER_CHECK_SUBJECT
        X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS
        X509_V_ERR_HOSTNAME_MISMATCH
        X509_V_ERR_IP_ADDRESS_MISMATCH
        X509_V_FLAG_PARTIAL_CHAIN
        X509_V_OK

    void OPENSSL_free(void* memory)
    int OBJ_obj2txt(char* into, int room, const ASN1_OBJECT* name, int as_numbers)
    int ASN1_STRING_to_UTF8(unsigned char** text, const ASN1_STRING* string)
    void* GENERAL_NAME_get0_value(const GENERAL_NAME* name, int* kind)
    void GENERAL_NAMES_free(GENERAL_NAMES* names)
    int sk_GENERAL_NAME_num(const GENERAL_NAMES* names)
    GENERAL_NAME* sk_GENERAL_NAME_value(const GENERAL_NAMES* names, int index)
    int X509_check_host(X509* certificate, const char* name, size_t size, unsigned flags, char** at)
    int X509_cmp_current_time(const ASN1_TIME* time)
    const ASN1_TIME* X509_get0_notAfter(const X509* certificate)
    void* X509_get_ext_d2i(const X509* certificate, int nid, int* is_critical, int* index)
    X509_NAME* X509_get_subject_name(const X509* certificate)
    X509_PUBKEY* X509_get_X509_PUBKEY(const X509* certificate)
    int i2d_X509_PUBKEY(const X509_PUBKEY* key, unsigned char** encoded)
    int X509_NAME_entry_count(const X509_NAME* name)
    X509_NAME_ENTRY* X509_NAME_get_entry(const X509_NAME* name, int index)
    int X509_NAME_ENTRY_set(const X509_NAME_ENTRY* entry)
    ASN1_OBJECT* X509_NAME_ENTRY_get_object(const X509_NAME_ENTRY* entry)
    ASN1_STRING* X509_NAME_ENTRY_get_data(const X509_NAME_ENTRY* entry)
    int X509_VERIFY_PARAM_set_flags(X509_VERIFY_PARAM* parameters, unsigned long flags)
    void X509_VERIFY_PARAM_set_hostflags(X509_VERIFY_PARAM* parameters, unsigned flags)
    int X509_VERIFY_PARAM_set1_host(X509_VERIFY_PARAM* parameters, const char* name, size_t size)
    int X509_VERIFY_PARAM_set1_ip_asc(X509_VERIFY_PARAM* parameters, const char* address)
    const char* X509_verify_cert_error_string(long error)


cdef extern from "<openssl/ssl.h>" nogil:
    ctypedef struct SSL
    ctypedef struct SSL_CIPHER
    ctypedef struct SSL_CTX
    ctypedef struct SSL_METHOD
    ctypedef struct SSL_SESSION
    enum:
        SSL_BUILD_CHAIN_FLAG_IGNORE_ERROR
        SSL_BUILD_CHAIN_FLAG_NO_ROOT
        SSL_ERROR_WANT_READ
        SSL_ERROR_ZERO_RETURN
        SSL_FILETYPE_PEM
        SSL_MODE_NO_AUTO_CHAIN
        SSL_MODE_RELEASE_BUFFERS
        SSL_SESS_CACHE_OFF
        SSL_TICKET_RETURN_IGNORE_RENEW
        SSL_TICKET_RETURN_USE
        SSL_TICKET_RETURN_USE_RENEW
        SSL_TICKET_SUCCESS
        SSL_TICKET_SUCCESS_RENEW
        SSL_TLSEXT_ERR_OK
        SSL_VERIFY_FAIL_IF_NO_PEER_CERT
        SSL_VERIFY_PEER
        TLSEXT_NAMETYPE_host_name
        TLS1_2_VERSION
        TLS1_3_VERSION
    const uint64_t SSL_OP_CIPHER_SERVER_PREFERENCE, SSL_OP_NO_RENEGOTIATION
    const uint64_t SSL_OP_PRIORITIZE_CHACHA

    const SSL_METHOD* TLS_client_method()
    const SSL_METHOD* TLS_server_method()
    SSL_CTX* SSL_CTX_new(const SSL_METHOD* method)
    void SSL_CTX_free(SSL_CTX* context)
    long SSL_CTX_build_cert_chain(SSL_CTX* context, int flags)
    int SSL_CTX_check_private_key(const SSL_CTX* context)
    X509* SSL_CTX_get0_certificate(const SSL_CTX* context)
    long SSL_CTX_get0_chain_certs(SSL_CTX* context, Certificates** chain)
    X509_VERIFY_PARAM* SSL_CTX_get0_param(SSL_CTX* context)
    int SSL_CTX_load_verify_locations(SSL_CTX* context, const char* file, const char* folder)
    long SSL_CTX_set1_groups_list(SSL_CTX* context, char* names)
    int SSL_CTX_set_cipher_list(SSL_CTX* context, const char* names)
    int SSL_CTX_set_ciphersuites(SSL_CTX* context, const char* names)
    void SSL_CTX_set_default_passwd_cb(
        SSL_CTX* context, int (*ask)(char*, int, int, void*) noexcept nogil
    )
    int SSL_CTX_set_default_verify_paths(SSL_CTX* context)
    long SSL_CTX_set_min_proto_version(SSL_CTX* context, int version)
    long SSL_CTX_set_mode(SSL_CTX* context, long mode)
    int SSL_CTX_set_num_tickets(SSL_CTX* context, size_t count)
    uint64_t SSL_CTX_set_options(SSL_CTX* context, uint64_t options)
    void SSL_CTX_set_security_level(SSL_CTX* context, int level)
    long SSL_CTX_set_session_cache_mode(SSL_CTX* context, long mode)
    int SSL_CTX_set_session_id_context(SSL_CTX* context, const unsigned char* name, unsigned size)
    int SSL_CTX_set_session_ticket_cb(
        SSL_CTX* context,
        void* on_issue,
        int (*judge)(SSL*, SSL_SESSION*, const unsigned char*, size_t, int, void*) noexcept nogil,
        void* data,
    )
    long SSL_CTX_set_tlsext_servername_arg(SSL_CTX* context, void* argument)
    long SSL_CTX_set_tlsext_servername_callback(
        SSL_CTX* context, int (*choose)(SSL*, int*, void*) noexcept nogil
    )
    void SSL_CTX_set_verify(SSL_CTX* context, int mode, void* callback)
    int SSL_CTX_use_PrivateKey_file(SSL_CTX* context, const char* file, int kind)
    int SSL_CTX_use_certificate_chain_file(SSL_CTX* context, const char* file)

    SSL* SSL_new(SSL_CTX* context)
    void SSL_free(SSL* session)
    const char* SSL_CIPHER_get_name(const SSL_CIPHER* cipher)
    X509* SSL_SESSION_get0_peer(SSL_SESSION* saved)
    int SSL_do_handshake(SSL* session)
    X509_VERIFY_PARAM* SSL_get0_param(SSL* session)
    X509* SSL_get0_peer_certificate(const SSL* session)
    const SSL_CIPHER* SSL_get_current_cipher(const SSL* session)
    int SSL_get_error(const SSL* session, int result)
    const char* SSL_get_servername(const SSL* session, int kind)
    int SSL_get_verify_mode(const SSL* session)
    long SSL_get_verify_result(const SSL* session)
    const char* SSL_get_version(const SSL* session)
    int SSL_read(SSL* session, void* into, int room)
    void SSL_set_accept_state(SSL* session)
    void SSL_set_bio(SSL* session, BIO* input, BIO* output)
    void SSL_set_connect_state(SSL* session)
    SSL_CTX* SSL_set_SSL_CTX(SSL* session, SSL_CTX* context)
    long SSL_set_tlsext_host_name(SSL* session, char* name)
    int SSL_shutdown(SSL* session)
    int SSL_write(SSL* session, const void* data, int size)
