import { elements, type Fields, namespace, operationNames, types } from "./contract.js";
import { escapeXml } from "./xml-text.js";

const each = <Item>(items: Iterable<Item>, spell: (item: Item) => string): string => Array.from(items, spell).join("");

function sequenceOf(fields: Fields): string {
  const members = each(fields, ([name, { type, isRequired, repeats }]) => {
    const occurs = `${isRequired ? "" : ' minOccurs="0"'}${repeats ? ' maxOccurs="unbounded"' : ""}`;
    return `\n        <xsd:element name="${name}" type="${types.has(type) ? "tns" : "xsd"}:${type}"${occurs}/>`;
  });
  return `<xsd:sequence>${members}\n      </xsd:sequence>`;
}

const schema =
  each(types, ([name, fields]) => `\n      <xsd:complexType name="${name}">${sequenceOf(fields)}</xsd:complexType>`) +
  each(
    elements,
    ([name, fields]) =>
      `\n      <xsd:element name="${name}"><xsd:complexType>${sequenceOf(fields)}</xsd:complexType></xsd:element>`,
  );

const messages = each(
  elements.keys(),
  (name) =>
    `\n  <message name="${name}"><part name="${name === "Failure" ? "fault" : "parameters"}" element="tns:${name}"/></message>`,
);

const operations = each(
  operationNames,
  (name) => `
    <operation name="${name}">
      <input message="tns:${name}"/>
      <output message="tns:${name}Response"/>
      <fault name="Failure" message="tns:Failure"/>
    </operation>`,
);

const bindings = each(
  operationNames,
  (name) => `
    <operation name="${name}">
      <soap:operation soapAction="${namespace}#${name}"/>
      <input><soap:body use="literal"/></input>
      <output><soap:body use="literal"/></output>
      <fault name="Failure"><soap:fault name="Failure" use="literal"/></fault>
    </operation>`,
);

/** WSDL 1.1, in the wrapped document/literal style. */
export function wsdlAt(location: string): string {
  return `<?xml version="1.0" encoding="utf-8"?>
<definitions name="Relais" targetNamespace="${namespace}" xmlns:tns="${namespace}"
    xmlns="http://schemas.xmlsoap.org/wsdl/" xmlns:soap="http://schemas.xmlsoap.org/wsdl/soap/"
    xmlns:xsd="http://www.w3.org/2001/XMLSchema">
  <types>
    <xsd:schema targetNamespace="${namespace}" elementFormDefault="qualified">${schema}
    </xsd:schema>
  </types>${messages}
  <portType name="Broker">${operations}
  </portType>
  <binding name="BrokerBinding" type="tns:Broker">
    <soap:binding style="document" transport="http://schemas.xmlsoap.org/soap/http"/>${bindings}
  </binding>
  <service name="Relais">
    <port name="BrokerPort" binding="tns:BrokerBinding"><soap:address location="${escapeXml(location)}"/></port>
  </service>
</definitions>
`;
}
